-- Put in your table. c is an insert, u an update, d a delete, r a copied row.
SELECT date("_commit_time") AS day, "_op" AS op, count(*) AS changes FROM orders_history GROUP BY 1, 2 ORDER BY 1 DESC, 2
