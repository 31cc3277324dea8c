{{/* The catalog queries. The streamer and the event trigger run the same text; .Tables is an oid[] expression. */}}

{{define "candidates" -}}
SELECT c.oid, n.nspname, c.relname, c.relkind, c.relpersistence, c.relfilenode, c.relnatts, c.relreplident,
  root.oid AS root_oid, root.nspname AS root_nspname, root.relname AS root_relname,
  (SELECT (i.indkey::int2[])[0:i.indnkeyatts - 1] FROM pg_index i
    WHERE i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
      AND (c.relreplident = 'd' AND i.indisprimary OR c.relreplident = 'i' AND i.indisreplident)) AS identity,
  ARRAY(SELECT a.attnum FROM pg_attribute a WHERE a.attrelid = c.oid AND NOT a.attisdropped
    AND (a.attgenerated = 'v' OR a.attgenerated = 's' AND (SELECT to_jsonb(p) ->> 'pubgencols' FROM pg_publication p
      WHERE p.pubname = '{{.Inserts}}') IS DISTINCT FROM 's')) AS unsent
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN LATERAL (
  WITH RECURSIVE up(oid, depth) AS (
    SELECT inhparent, 1 FROM pg_inherits WHERE inhrelid = c.oid AND c.relispartition
    UNION ALL
    SELECT inhparent, depth + 1 FROM up JOIN pg_inherits ON inhrelid = up.oid)
  SELECT r.oid, rn.nspname, r.relname
  FROM up JOIN pg_class r ON r.oid = up.oid JOIN pg_namespace rn ON rn.oid = r.relnamespace
  ORDER BY depth DESC LIMIT 1) root ON true
WHERE c.oid = ANY ({{.Tables}}) AND c.oid >= 16384 AND c.relpersistence <> 't'
  AND (c.relkind = 'r' OR c.relkind = 'p' AND NOT c.relispartition)
  AND n.nspname NOT IN ('information_schema', 'waltrail')
{{- end}}

{{define "matches" -}}
(t.nspname || chr(31) || t.relname ~ {{literal .}} OR coalesce(t.root_nspname || chr(31) || t.root_relname ~ {{literal .}}, false))
{{- end}}

{{/* The statements that bring both publications up to date. A table whose identity the server
     cannot send must stay out of the one for updates, or the application's UPDATE would fail. */}}
{{define "membership" -}}
SELECT t.oid, t.nspname, t.relname,
  format('ALTER PUBLICATION %I %s TABLE ONLY %I.%I', p.pubname, CASE WHEN m.oid IS NULL THEN 'ADD' ELSE 'DROP' END, t.nspname, t.relname) AS statement
FROM ({{template "candidates" .}}) t
JOIN pg_publication p ON p.pubname IN ('{{.Inserts}}', '{{.Updates}}') AND NOT p.puballtables
LEFT JOIN pg_publication_rel m ON m.prpubid = p.oid AND m.prrelid = t.oid
WHERE t.relkind = 'r' AND (m.oid IS NOT NULL) <> (t.relpersistence = 'p'
  {{- if .Include}}
  AND {{template "matches" .Include}}
  {{- end}}
  {{- if .Exclude}}
  AND NOT {{template "matches" .Exclude}}
  {{- end}}
  AND (p.pubname = '{{.Inserts}}' OR coalesce(NOT t.identity && t.unsent, false)
    OR t.relreplident = 'f' AND (t.unsent = '{}' OR current_setting('server_version_num')::int < 180000)))
ORDER BY t.oid, p.pubname
{{- end}}

{{/* Names the event triggers' current life. It changes if they were ever switched off, and is NULL while they are. */}}
{{define "watch" -}}
(SELECT string_agg(e.oid || '.' || e.xmin, ' ' ORDER BY e.oid) FROM pg_event_trigger e
  WHERE e.evtname IN ('{{.Slot}}_ddl', '{{.Slot}}_drop', '{{.Slot}}_rewrite') AND e.evtenabled = 'A' HAVING count(*) = 3)
{{- end}}

{{/* Names a table's membership of a publication. It changes if the table left and came back. */}}
{{define "feed" -}}
(SELECT coalesce(m.oid, p.oid) || '.' || p.xmin FROM pg_publication p
  LEFT JOIN pg_publication_rel m ON m.prpubid = p.oid AND m.prrelid = t.oid
  WHERE p.pubname = '{{.}}' AND (p.puballtables OR m.oid IS NOT NULL) AND t.relpersistence = 'p'
    AND (p.pubinsert AND p.pubtruncate OR p.pubupdate AND p.pubdelete))
{{- end}}

{{/* One JSON document, which facts.go reads. */}}
{{define "describe" -}}
WITH RECURSIVE candidate AS ({{template "candidates" .}}),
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
    'base_name', format_type(y.base, greatest(y.typmod, a.atttypmod)), 'shape', y.shape,
    'missing', CASE WHEN a.atthasmissing THEN a.attmissingval::text END,
    'default', CASE WHEN a.atthasdef THEN (SELECT d.oid::int8 FROM pg_attrdef d WHERE d.adrelid = t.oid AND d.adnum = a.attnum) END,
    'virtual', a.attgenerated = 'v', 'unsent', a.attnum = ANY (t.unsent),
    'generated', CASE WHEN a.attgenerated <> '' THEN
      (SELECT pg_get_expr(d.adbin, d.adrelid) FROM pg_attrdef d WHERE d.adrelid = t.oid AND d.adnum = a.attnum) END
  ) ORDER BY a.attnum) AS columns
  FROM candidate t
  JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum > 0 AND NOT a.attisdropped
  JOIN resolved y ON y.type = a.atttypid
  GROUP BY t.oid)
SELECT json_build_object('snapshot', pg_current_snapshot()::text, 'watch', {{template "watch" .}},
  'tables', json_agg(json_build_object(
    'oid', t.oid::int8, 'schema', t.nspname, 'name', t.relname, 'partitioned', t.relkind = 'p', 'unlogged', t.relpersistence = 'u',
    'root', CASE WHEN t.root_oid IS NOT NULL THEN json_build_object('oid', t.root_oid::int8, 'schema', t.root_nspname, 'name', t.root_relname) END,
    'filenode', t.relfilenode::int8, 'last_num', t.relnatts, 'full', t.relreplident = 'f', 'identity', t.identity,
    'primary_key', (SELECT (i.indkey::int2[])[0:i.indnkeyatts - 1] FROM pg_index i WHERE i.indrelid = t.oid AND i.indisprimary),
    'deferrable', EXISTS (SELECT FROM pg_index i WHERE i.indrelid = t.oid AND i.indisprimary AND NOT i.indimmediate),
    'insert_feed', {{template "feed" .Inserts}},
    'update_feed', {{template "feed" .Updates}},
    'columns', a.columns
  ) ORDER BY t.relkind, t.oid))
FROM candidate t LEFT JOIN attribute a ON a.oid = t.oid
{{- end}}

{{/* Changes whenever "describe" might, and costs far less. */}}
{{define "fingerprint" -}}
WITH permanent AS (SELECT oid, xmin FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p', 'c') AND relpersistence <> 't')
SELECT count(*) || '/' || coalesce(sum(hashint8extended(xmin::text::int8, kind)::numeric), 0), pg_current_wal_lsn() - '0/0', statement_timestamp()
FROM (SELECT 1, xmin FROM permanent
  UNION ALL SELECT 2, xmin FROM pg_attribute WHERE attrelid >= 16384 AND attnum > 0 AND attrelid IN (SELECT oid FROM permanent)
  UNION ALL SELECT 3, xmin FROM pg_index WHERE (indisprimary OR indisreplident) AND indrelid IN (SELECT oid FROM permanent)
  UNION ALL SELECT 4, xmin FROM pg_namespace WHERE nspname !~ '^pg_'
  UNION ALL SELECT 5, xmin FROM pg_type WHERE oid >= 16384 AND typrelid = 0 AND typelem = 0
  UNION ALL SELECT 6, xmin FROM pg_enum
  UNION ALL SELECT 7, xmin FROM pg_publication
  UNION ALL SELECT 8, xmin FROM pg_publication_rel
  UNION ALL SELECT 9, xmin FROM pg_event_trigger) row(kind, xmin)
{{- end}}

{{define "wanted" -}}
SELECT t.oid, t.nspname, t.relname FROM ({{template "candidates" .}}) t WHERE t.relpersistence = 'p'
  {{- if .Include}} AND {{template "matches" .Include}}{{end}}
  {{- if .Exclude}} AND NOT {{template "matches" .Exclude}}{{end}}
{{- end}}
