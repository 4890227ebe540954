"""The numbers behind every report: condition results, the tidy table and statistics."""
