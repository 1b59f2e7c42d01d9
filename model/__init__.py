"""Pure computation: records, profiles, scoring, ranking and the model bundle."""
