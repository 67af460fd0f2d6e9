"""All that serving needs: steps, maps, the plan and its saved format. It fits nothing."""
