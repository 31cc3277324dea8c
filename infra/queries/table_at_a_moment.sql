-- Put in your table and moment.
SELECT * FROM orders_versions
WHERE valid_from <= current_timestamp AND (valid_to IS NULL OR valid_to > current_timestamp)
