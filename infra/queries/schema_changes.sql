-- Every schema change and gap, newest first.
SELECT * FROM schema_changes ORDER BY seq DESC LIMIT 100
