{{/* The catalog queries. The streamer and the event trigger run the same text; .Tables is an oid[] expression. */}}

{{/* The tables that could be captured, and the foreign tables that hold some of their rows. A table of an extension has a
     dump_condition if pg_dump dumps some of its rows. Ancestors are the tables that it inherits from, at any level. */}}
{{define "candidates" -}}
SELECT c.oid, n.nspname, c.relname, c.relnamespace, c.relowner, c.relkind, c.relpersistence, c.relfilenode, c.relnatts, c.relreplident,
  c.reltoastrelid, c.relhassubclass,
  coalesce(x.extname, CASE WHEN {{template "is work schema"}} THEN 'pg_repack'
    WHEN n.nspname = 'pg_catalog' THEN 'PostgreSQL'
    WHEN n.nspname = '_timescaledb_internal' AND c.relname ~ '^_?compress|_compressed$' THEN 'timescaledb' END) AS extname,
  x.extcondition[array_position(x.extconfig, c.oid)] AS dump_condition,
  root.oid AS root_oid, root.nspname AS root_nspname, root.relname AS root_relname,
  ARRAY(WITH RECURSIVE up(oid) AS (
      SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid AND NOT c.relispartition
      UNION
      SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = up.oid)
    TABLE up) AS ancestors,
  (SELECT (i.indkey::int2[])[0:i.indnkeyatts - 1] FROM pg_index i
    WHERE i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
      AND (c.relreplident = 'd' AND i.indisprimary OR c.relreplident = 'i' AND i.indisreplident)) AS identity,
  ARRAY(SELECT a.attnum FROM pg_attribute a WHERE a.attrelid = c.oid AND NOT a.attisdropped
    AND (a.attgenerated = 'v' OR a.attgenerated = 's' AND (SELECT to_jsonb(p) ->> 'pubgencols' FROM pg_publication p
      WHERE p.pubname = '{{.Inserts}}') IS DISTINCT FROM 's')) AS unsent
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN LATERAL (
  SELECT e.extname, e.extconfig, e.extcondition FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
  WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e' LIMIT 1) x ON true
LEFT JOIN LATERAL (
  WITH RECURSIVE up(oid, depth) AS (
    SELECT inhparent, 1 FROM pg_inherits WHERE inhrelid = c.oid AND c.relispartition
    UNION ALL
    SELECT inhparent, depth + 1 FROM up JOIN pg_inherits ON inhrelid = up.oid)
  SELECT r.oid, rn.nspname, r.relname
  FROM up JOIN pg_class r ON r.oid = up.oid JOIN pg_namespace rn ON rn.oid = r.relnamespace
  ORDER BY depth DESC LIMIT 1) root ON true
WHERE c.oid = ANY ({{.Tables}}) AND c.oid >= 16384 AND c.relpersistence <> 't'
  AND (c.relkind = 'r' OR c.relkind = 'p' AND NOT c.relispartition
    OR c.relkind = 'f' AND (c.relhassubclass OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)))
  AND n.nspname NOT IN ('information_schema', 'waltrail')
{{- end}}

{{/* pg_repack fills a second copy of a table in this schema, where no rule or pattern would cover it. */}}
{{define "is work schema" -}}
(n.nspname = 'repack' AND EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_repack'))
{{- end}}

{{define "matches" -}}
(t.nspname || chr(31) || t.relname ~ {{literal .}} OR coalesce(t.root_nspname || chr(31) || t.root_relname ~ {{literal .}}, false)
    OR t.ancestors <> '{}' AND EXISTS (SELECT FROM pg_class up JOIN pg_namespace home ON home.oid = up.relnamespace
      WHERE up.oid = ANY (t.ancestors) AND home.nspname || chr(31) || up.relname ~ {{literal .}}))
{{- end}}

{{/* Names the event triggers' current life. It changes if they were ever switched off, and is NULL while they are. */}}
{{define "watch" -}}
(SELECT string_agg(e.oid || '.' || e.xmin, ' ' ORDER BY e.oid) FROM pg_event_trigger e
  WHERE e.evtname IN ('{{.Slot}}_ddl', '{{.Slot}}_drop', '{{.Slot}}_rewrite') AND e.evtenabled = 'A' HAVING count(*) = 3)
{{- end}}

{{/* Names a table's membership of a publication, as "membership.version of the publication". It changes if the table left
     and came back. A publication that replaced one for all tables goes on under that one's name: see upgrade.sql. */}}
{{define "feed" -}}
(SELECT CASE WHEN member BETWEEN p.oid AND p.continues[4]::oid THEN p.continues[1] ELSE member::text END
    || '.' || coalesce(p.continues[2], p.version)
  FROM publication p, coalesce(
    (SELECT m.oid FROM pg_publication_rel m WHERE m.prpubid = p.oid AND m.prrelid = t.oid),
    (SELECT s.oid FROM published_schema s WHERE s.publication = p.oid AND s.namespace = t.relnamespace),
    CASE WHEN p.puballtables THEN p.oid END) member
  WHERE p.pubname = '{{.}}' AND t.relpersistence = 'p' AND t.relkind <> 'f')
{{- end}}

{{/* A table's foreign keys. A parent that is a partition goes by its root. For each partition of a partitioned parent the
     server keeps another row, which is left out. */}}
{{define "foreign keys" -}}
ARRAY(SELECT json_build_object('columns', k.conkey, 'parent', parent::int8, 'on_delete', k.confdeltype, 'on_update', k.confupdtype,
        'parent_columns', ARRAY(SELECT r.attnum FROM unnest(k.confkey) WITH ORDINALITY key(num, place)
          JOIN pg_attribute a ON a.attrelid = k.confrelid AND a.attnum = key.num
          JOIN pg_attribute r ON r.attrelid = parent AND r.attname = a.attname ORDER BY place))
      FROM pg_constraint k, coalesce(pg_partition_root(k.confrelid)::oid, k.confrelid) parent
      WHERE k.conrelid = t.oid AND k.contype = 'f'
        AND k.conrelid IS DISTINCT FROM (SELECT up.conrelid FROM pg_constraint up WHERE up.oid = k.conparentid)
      ORDER BY k.conkey, k.conname)
{{- end}}

{{/* One JSON document, which facts.go reads. */}}
{{define "describe" -}}
WITH RECURSIVE candidate AS ({{template "candidates" .}}),
published_schema AS MATERIALIZED ({{template "published schemas" .}}),
publication AS MATERIALIZED (
  SELECT p.oid, p.pubname, p.puballtables, p.xmin::text AS version,
    regexp_match(obj_description(p.oid, 'pg_publication'),
      '^waltrail continues ([0-9]+)[.]([0-9]+) as (' || p.oid || '[.]' || p.xmin || ') up to ([0-9]+)$') AS continues
  FROM pg_publication p
  WHERE p.pubname IN ('{{.Inserts}}', '{{.Updates}}') AND (p.pubinsert AND p.pubtruncate OR p.pubupdate AND p.pubdelete)),
-- Printing an expression locks its table, so it is left out while that would mean waiting.
busy AS MATERIALIZED (
  SELECT relation FROM pg_locks WHERE locktype = 'relation' AND mode = 'AccessExclusiveLock' AND pid IS DISTINCT FROM pg_backend_pid()
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
  EXCEPT SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()),
used(type) AS (
  SELECT DISTINCT a.atttypid FROM candidate t JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum > 0 AND NOT a.attisdropped),
-- Through domains and arrays down to the plain type.
step(type, base, typmod, arrays, depth) AS (
  SELECT type, type, -1, 0, 0 FROM used
  UNION ALL
  SELECT s.type, CASE WHEN y.typtype = 'd' THEN y.typbasetype ELSE y.typelem END,
    CASE WHEN y.typtypmod = -1 THEN s.typmod ELSE y.typtypmod END, s.arrays + (y.typtype <> 'd')::int, s.depth + 1
  FROM step s JOIN pg_type y ON y.oid = s.base WHERE y.typtype = 'd' OR y.typoutput = 'array_out'::regproc),
-- Every user type inside a type: their labels and fields decide its text.
part(type, inner_type) AS (
  SELECT type, type FROM used WHERE type >= 16384
  UNION
  SELECT p.type, next FROM part p JOIN pg_type y ON y.oid = p.inner_type,
    unnest(ARRAY[y.typbasetype, y.typelem]
      || ARRAY(SELECT a.atttypid FROM pg_attribute a WHERE a.attrelid = y.typrelid AND a.attnum > 0)
      || ARRAY(SELECT r.rngsubtype FROM pg_range r WHERE y.oid IN (r.rngtypid, r.rngmultitypid))) next
  WHERE next >= 16384),
resolved AS MATERIALIZED (
  SELECT DISTINCT ON (s.type) s.*, y.typdelim,
    (SELECT json_agg(e.enumlabel ORDER BY e.enumsortorder) FROM pg_enum e WHERE e.enumtypid = s.base) AS labels,
    ARRAY(SELECT e.oid || '=' || e.xmin || '.' || left(md5(e.enumlabel), 12) FROM part p JOIN pg_enum e ON e.enumtypid = p.inner_type WHERE p.type = s.type
      UNION ALL
      SELECT i.oid || ':' || ARRAY(SELECT a.attnum FROM pg_attribute a WHERE a.attrelid = i.typrelid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY 1)::text
      FROM part p JOIN pg_type i ON i.oid = p.inner_type AND i.typtype = 'c' WHERE p.type = s.type
      ORDER BY 1) AS shape
  FROM step s JOIN pg_type y ON y.oid = s.base ORDER BY s.type, s.depth DESC),
attribute AS MATERIALIZED (
  SELECT t.oid, json_agg(json_build_object(
    'num', a.attnum, 'name', a.attname, 'xmin', a.xmin::text, 'not_null', a.attnotnull,
    'id', coalesce((SELECT r.attnum FROM pg_attribute r WHERE r.attrelid = t.root_oid AND r.attname = a.attname), a.attnum),
    'type', a.atttypid::int8, 'typmod', a.atttypmod, 'type_name', format_type(a.atttypid, a.atttypmod),
    'base', y.base::int8, 'base_typmod', greatest(y.typmod, a.atttypmod), 'arrays', y.arrays, 'delimiter', y.typdelim,
    'base_name', format_type(y.base, greatest(y.typmod, a.atttypmod)), 'shape', y.shape, 'labels', y.labels,
    'missing', CASE WHEN a.atthasmissing THEN a.attmissingval::text END,
    'default', CASE WHEN a.atthasdef THEN (SELECT d.oid::int8 FROM pg_attrdef d WHERE d.adrelid = t.oid AND d.adnum = a.attnum) END,
    'virtual', a.attgenerated = 'v', 'unsent', a.attnum = ANY (t.unsent),
    'unread', CASE WHEN a.attgenerated <> '' THEN t.oid IN (TABLE busy) END,
    'generated', CASE WHEN a.attgenerated = '' THEN NULL WHEN t.oid NOT IN (TABLE busy) THEN
      (SELECT pg_get_expr(d.adbin, d.adrelid) FROM pg_attrdef d WHERE d.adrelid = t.oid AND d.adnum = a.attnum) END
  ) ORDER BY a.attnum) AS columns
  FROM candidate t
  JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum > 0 AND NOT a.attisdropped
  JOIN resolved y ON y.type = a.atttypid
  GROUP BY t.oid)
SELECT json_build_object('snapshot', pg_current_snapshot()::text, 'watch', {{template "watch" .}},
  'timescale', EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = '_timescaledb_catalog' AND c.relname = 'hypertable'
      AND has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE')),
  'tables', json_agg(json_build_object(
    'oid', t.oid::int8, 'schema', t.nspname, 'name', t.relname, 'partitioned', t.relkind = 'p', 'unlogged', t.relpersistence = 'u',
    'root', CASE WHEN t.root_oid IS NOT NULL THEN json_build_object('oid', t.root_oid::int8, 'schema', t.root_nspname, 'name', t.root_relname) END,
    'foreign', t.relkind = 'f', 'has_children', t.relhassubclass,
    'ancestors', ARRAY(SELECT json_build_object('oid', up.oid::int8, 'schema', home.nspname, 'name', up.relname,
        'columns', (SELECT json_object_agg(u.attname, u.attnum) FROM pg_attribute u WHERE u.attrelid = up.oid AND u.attnum > 0 AND NOT u.attisdropped))
      FROM unnest(t.ancestors) ancestor JOIN pg_class up ON up.oid = ancestor JOIN pg_namespace home ON home.oid = up.relnamespace
      ORDER BY up.oid),
    'toast', t.reltoastrelid::int8,
    'index_xmin', (SELECT x.xmin::text FROM pg_class x WHERE x.oid = (SELECT min(i.indexrelid) FROM pg_index i WHERE i.indrelid = t.oid)),
    'dropped_xmins', (SELECT json_object_agg(d.attnum, d.xmin::text) FROM pg_attribute d WHERE d.attrelid = t.oid AND d.attisdropped),
    'filenode', t.relfilenode::int8, 'last_num', t.relnatts, 'full', t.relreplident = 'f', 'identity', t.identity,
    'primary_key', (SELECT (i.indkey::int2[])[0:i.indnkeyatts - 1] FROM pg_index i WHERE i.indrelid = t.oid AND i.indisprimary),
    'deferrable', EXISTS (SELECT FROM pg_index i WHERE i.indrelid = t.oid AND i.indisprimary AND NOT i.indimmediate),
    'foreign_keys', {{template "foreign keys"}},
    'extension', CASE WHEN t.extname IS NOT NULL THEN json_build_object('name', t.extname, 'condition', t.dump_condition,
      'readable', has_table_privilege(t.oid, 'SELECT') AND has_schema_privilege(t.relnamespace, 'USAGE') AND NOT row_security_active(t.oid)) END,
    'schema_entry', (SELECT d.xmin::text FROM publication p JOIN published_schema s ON s.publication = p.oid AND s.namespace = t.relnamespace
      JOIN pg_depend d ON d.classid = 'pg_class'::regclass AND d.objid = t.oid AND d.refclassid = 'pg_namespace'::regclass
      WHERE p.pubname = '{{.Inserts}}' AND NOT EXISTS (SELECT FROM pg_publication_rel m WHERE m.prpubid = p.oid AND m.prrelid = t.oid) LIMIT 1),
    'insert_feed', {{template "feed" .Inserts}},
    'update_feed', {{template "feed" .Updates}},
    'columns', a.columns
  ) ORDER BY t.relkind, t.oid))
FROM candidate t LEFT JOIN attribute a ON a.oid = t.oid
{{- end}}

{{/* The catalog rows that "describe" reads, by the table that they belong to. Table 0 has those that may concern any table. */}}
{{define "catalog rows" -}}
WITH permanent AS (
  SELECT oid, xmin, CASE WHEN relkind = 'c' THEN 0 ELSE oid END AS owner FROM pg_class
  WHERE oid >= 16384 AND relkind IN ('r', 'p', 'f', 'c') AND relpersistence <> 't')
SELECT owner, hashint8extended(xmin::text::int8, kind)::numeric AS hash
FROM (SELECT owner, 1, xmin FROM permanent
  UNION ALL SELECT t.owner, 2, a.xmin FROM pg_attribute a JOIN permanent t ON t.oid = a.attrelid WHERE a.attrelid >= 16384 AND a.attnum > 0
  UNION ALL SELECT t.owner, 3, i.xmin FROM pg_index i JOIN permanent t ON t.oid = i.indrelid WHERE i.indisprimary OR i.indisreplident
  UNION ALL SELECT 0, 4, xmin FROM pg_namespace WHERE nspname !~ '^pg_'
  UNION ALL SELECT 0, 5, xmin FROM pg_type WHERE oid >= 16384 AND typrelid = 0 AND typelem = 0
  UNION ALL SELECT 0, 6, xmin FROM pg_enum
  UNION ALL SELECT 0, 7, xmin FROM pg_publication
  UNION ALL SELECT prrelid, 8, xmin FROM pg_publication_rel
  UNION ALL SELECT 0, 9, xmin FROM pg_event_trigger
  UNION ALL SELECT 0, 10, xmin FROM pg_depend WHERE classid = to_regclass('pg_publication_namespace')
  UNION ALL SELECT 0, 11, xmin FROM pg_extension
  UNION ALL SELECT 0, 12, xmin FROM pg_depend WHERE refclassid = 'pg_extension'::regclass AND classid = 'pg_class'::regclass
  UNION ALL SELECT t.owner, 14, k.xmin FROM pg_constraint k JOIN permanent t ON t.oid = k.conrelid WHERE k.contype = 'f'
  UNION ALL SELECT t.owner, 15, i.xmin FROM pg_inherits i JOIN permanent t ON t.oid = i.inhrelid
  UNION ALL SELECT 0, 13, xmin FROM pg_class WHERE oid = {{template "key oid" .}}) row(owner, kind, xmin)
{{- end}}

{{/* Changes whenever "describe" might, and costs far less. */}}
{{define "fingerprint" -}}
SELECT count(*) || '/' || coalesce(sum(hash), 0), pg_current_wal_lsn() - '0/0', statement_timestamp()
FROM ({{template "catalog rows" .}}) row
{{- end}}

{{/* The same for each table, as two arrays. */}}
{{define "table fingerprints" -}}
SELECT array_agg(owner), array_agg(hash)
FROM (SELECT owner, (sum(hash) % 9223372036854775807)::int8 AS hash FROM ({{template "catalog rows" .}}) row GROUP BY owner) sums
{{- end}}

{{/* The application's tables that the patterns take. */}}
{{define "wanted" -}}
SELECT t.oid, t.nspname, t.relname FROM ({{template "candidates" .}}) t
WHERE t.relpersistence = 'p' AND t.relkind <> 'f' AND t.extname IS NULL
  {{- if .Include}} AND {{template "matches" .Include}}{{end}}
  {{- if .Exclude}} AND NOT {{template "matches" .Exclude}}{{end}}
{{- end}}
