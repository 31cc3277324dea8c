-- A rewrite in the statement that adds a column leaves no trace of its constant default in the catalog.
-- setup
CREATE ACCESS METHOD heap2 TYPE TABLE HANDLER heap_tableam_handler;
CREATE TABLE t (id int PRIMARY KEY);
INSERT INTO t VALUES (1);
-- changes
ALTER TABLE t ADD v int DEFAULT 5, SET ACCESS METHOD heap2;
