-- Renaming an enum label changes how stored values read, alone, in an array and in a composite, with no row events.
-- setup
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TYPE entry AS (m mood, n int);
CREATE TABLE plain (id int PRIMARY KEY, m mood);
CREATE TABLE listed (id int PRIMARY KEY, ms mood[]);
CREATE TABLE nested (id int PRIMARY KEY, e entry);
CREATE TABLE bystander (id int PRIMARY KEY);
INSERT INTO plain VALUES (1, 'sad'), (2, 'glad');
INSERT INTO listed VALUES (1, '{sad,glad}');
INSERT INTO nested VALUES (1, '(sad,1)');
INSERT INTO bystander VALUES (1);
-- changes
ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';
ALTER TYPE mood RENAME VALUE 'glad' TO 'sad';
INSERT INTO plain VALUES (3, 'sad');
