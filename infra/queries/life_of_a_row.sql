-- Put in your table and key.
SELECT "_commit_time", "_op", "_tx_id", h.* FROM orders_history h WHERE id = 7 ORDER BY "_seq"
