-- A row is written while the labels are shifted, and then they get their old names back.
-- setup
CREATE TYPE m AS ENUM ('a', 'b');
CREATE TABLE t (id int PRIMARY KEY, v m);
INSERT INTO t VALUES (1, 'a');
-- changes
ALTER TYPE m RENAME VALUE 'b' TO 'x';
ALTER TYPE m RENAME VALUE 'a' TO 'b';
INSERT INTO t VALUES (2, 'b');
ALTER TYPE m RENAME VALUE 'b' TO 'a';
ALTER TYPE m RENAME VALUE 'x' TO 'b';
