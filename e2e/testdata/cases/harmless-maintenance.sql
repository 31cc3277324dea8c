-- None of these changes a stored value, so none may cause a copy.
-- setup
CREATE TABLE item (id int PRIMARY KEY, name varchar(10), price numeric(6,2));
INSERT INTO item VALUES (1, 'one', 1.50), (2, 'two', 2);
CREATE TABLE part (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE part_1 PARTITION OF part FOR VALUES FROM (0) TO (10);
INSERT INTO part VALUES (1);
-- changes
VACUUM FULL item;
CLUSTER item USING item_pkey;
CREATE INDEX ON item (name);
UPDATE item SET price = 9.10 WHERE id = 2;
ALTER TABLE part ADD note text, ADD tier int DEFAULT 3;
ALTER TABLE part RENAME note TO remark;
ALTER TABLE part RENAME TO piece;
INSERT INTO piece VALUES (2, 'r', NULL);
