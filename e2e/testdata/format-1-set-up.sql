-- What `waltrail init --print` printed in the release of format 1, for the database db1 and the role archiver. Do not change it.
-- Prepares this database for waltrail. Run it with psql as a superuser (on RDS, the master user), outside a transaction.
-- The server needs wal_level = logical. The role "archiver" needs REPLICATION (on RDS, rds_replication)
-- and SELECT on the tables, for example through pg_read_all_data.

SET search_path = pg_catalog;

-- Inserts need no replica identity, so they have a publication of their own.
DO $waltrail$
DECLARE
  generated text := CASE WHEN current_setting('server_version_num')::int >= 180000 THEN ', publish_generated_columns = stored' ELSE '' END;
BEGIN
  BEGIN
    EXECUTE 'CREATE PUBLICATION waltrail_db1_inserts FOR ALL TABLES WITH (publish = ''insert, truncate''' || generated || ')';
  EXCEPTION WHEN insufficient_privilege OR duplicate_object THEN NULL;
  END;
  IF NOT EXISTS (SELECT FROM pg_catalog.pg_publication WHERE pubname = 'waltrail_db1_inserts') THEN
    EXECUTE 'CREATE PUBLICATION waltrail_db1_inserts WITH (publish = ''insert, truncate''' || generated || ')';
  END IF;
  IF NOT EXISTS (SELECT FROM pg_catalog.pg_publication WHERE pubname = 'waltrail_db1_updates') THEN
    EXECUTE 'CREATE PUBLICATION waltrail_db1_updates WITH (publish = ''update, delete''' || generated || ')';
  END IF;
END $waltrail$;

-- waltrail notes in a comment on this publication which archive the slot feeds.
ALTER PUBLICATION waltrail_db1_updates OWNER TO "archiver";

-- The event trigger keeps the publications right and sends each schema change through the WAL.
DO $waltrail$
BEGIN
  IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = 'waltrail') THEN
    CREATE SCHEMA waltrail;
  END IF;
  -- The function runs with its owner's rights, so nobody weaker may own what it reads.
  IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace n JOIN pg_catalog.pg_roles r ON r.oid = n.nspowner
      WHERE n.nspname = 'waltrail' AND (r.rolname = current_user OR r.rolsuper)) THEN
    RAISE insufficient_privilege USING MESSAGE = 'schema waltrail belongs to another role';
  END IF;
  -- The secret is in a sequence because a table would join other people's publications.
  IF to_regclass('waltrail.waltrail_db1_secret') IS NULL THEN
    CREATE SEQUENCE waltrail.waltrail_db1_secret;
    PERFORM setval('waltrail.waltrail_db1_secret', 1 + ('x' || left(md5(gen_random_uuid()::text), 15))::bit(60)::int8);
  END IF;
END $waltrail$;

CREATE OR REPLACE FUNCTION waltrail.waltrail_db1_watch() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' SET jit = off SET plan_cache_mode = force_generic_plan
SET DateStyle = 'ISO, MDY'
SET IntervalStyle = 'postgres'
SET TimeZone = 'UTC'
SET extra_float_digits = '3'
SET bytea_output = 'hex'
SET lc_monetary = 'C'
SET quote_all_identifiers = 'off'
SET standard_conforming_strings = 'on'
AS $body$
#variable_conflict use_column
DECLARE
  targets oid[];
  dropped int8[];
  locked oid[];
  fix record;
  described json;
  message json;
  prefix text;
BEGIN
  IF tg_tag LIKE '% PUBLICATION' OR tg_tag = 'CREATE TRIGGER' THEN RETURN; END IF;
  BEGIN
    -- Anyone may write to the WAL; the secret tells these messages from forged ones.
    SELECT 'waltrail.internal:' || last_value INTO prefix FROM waltrail.waltrail_db1_secret;

    IF tg_event = 'table_rewrite' THEN
      -- 2 is a default that differs by row, 4 a column's conversion, 8 a new access method, which hides an added column's default.
      IF pg_event_trigger_table_rewrite_reason() & 14 <> 0 THEN
        message := json_build_object('rewritten', pg_event_trigger_table_rewrite_oid()::int8);
      END IF;
    ELSIF tg_event = 'sql_drop' THEN
      SELECT array_agg(objid::int8) FILTER (WHERE object_type = 'table'),
        -- A dropped index no longer says whose replica identity it was.
        array_agg(objid) FILTER (WHERE object_type IN ('table column', 'composite type column') AND tg_tag NOT IN ('ALTER TABLE', 'ALTER TYPE'))
          || CASE WHEN tg_tag <> 'ALTER TABLE' AND bool_or(object_type = 'index') THEN
            ARRAY(SELECT c.oid FROM pg_class c WHERE c.relkind = 'r' AND c.relreplident = 'i'
              AND NOT EXISTS (SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indisreplident)) END
      INTO dropped, targets FROM pg_event_trigger_dropped_objects() WHERE NOT is_temporary;
    ELSE
      WITH command AS (SELECT * FROM pg_event_trigger_ddl_commands() WHERE schema_name IS DISTINCT FROM 'pg_temp')
      SELECT ARRAY(
        SELECT objid FROM command WHERE classid = 'pg_class'::regclass AND object_type NOT IN ('index', 'sequence')
        UNION SELECT c.oid FROM command JOIN pg_class c ON c.relnamespace = objid WHERE command_tag = 'ALTER SCHEMA'
        -- The command does not name a detached partition, but this transaction has just written its catalog row.
        UNION (SELECT c.oid FROM pg_class c WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND age(c.xmin) <= 0
          AND EXISTS (SELECT FROM command JOIN pg_class p ON p.oid = objid WHERE command_tag = 'ALTER TABLE' AND p.relkind = 'p')
          ORDER BY c.cmin::text::int8 DESC LIMIT 10)
        UNION SELECT objid FROM command WHERE classid = 'pg_type'::regclass AND command_tag LIKE 'ALTER %') INTO targets;
    END IF;

    IF targets <> '{}' OR dropped IS NOT NULL THEN
      -- Add the children of these tables, and whatever uses these types.
      WITH RECURSIVE affected(oid) AS (
        SELECT unnest(targets)
        UNION
        SELECT next FROM affected, unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = affected.oid)
          || ARRAY(SELECT objid FROM pg_depend WHERE refclassid = 'pg_type'::regclass AND refobjid = affected.oid
            AND classid IN ('pg_type'::regclass, 'pg_class'::regclass))
          || ARRAY(SELECT reltype FROM pg_class WHERE pg_class.oid = affected.oid)) next)
      SELECT coalesce(array_agg(oid), '{}') INTO targets FROM affected;

      -- A table may have thousands of partitions, and these statements lock the few that they change.
      IF tg_tag = 'ALTER TABLE' AND cardinality(targets) > 20 AND current_query() ~* '(at|de)tach\s+partition' THEN
        targets := ARRAY(SELECT DISTINCT relation FROM pg_locks WHERE pid = pg_backend_pid() AND relation = ANY (targets));
      END IF;

      FOR fix IN SELECT t.oid, t.nspname, t.relname,
  format('ALTER PUBLICATION %I %s TABLE ONLY %I.%I', p.pubname, CASE WHEN m.oid IS NULL THEN 'ADD' ELSE 'DROP' END, t.nspname, t.relname) AS statement
FROM (SELECT c.oid, n.nspname, c.relname, c.relkind, c.relpersistence, c.relfilenode, c.relnatts, c.relreplident,
  root.oid AS root_oid, root.nspname AS root_nspname, root.relname AS root_relname,
  (SELECT (i.indkey::int2[])[0:i.indnkeyatts - 1] FROM pg_index i
    WHERE i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
      AND (c.relreplident = 'd' AND i.indisprimary OR c.relreplident = 'i' AND i.indisreplident)) AS identity,
  ARRAY(SELECT a.attnum FROM pg_attribute a WHERE a.attrelid = c.oid AND NOT a.attisdropped
    AND (a.attgenerated = 'v' OR a.attgenerated = 's' AND (SELECT to_jsonb(p) ->> 'pubgencols' FROM pg_publication p
      WHERE p.pubname = 'waltrail_db1_inserts') IS DISTINCT FROM 's')) AS unsent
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
WHERE c.oid = ANY (targets) AND c.oid >= 16384 AND c.relpersistence <> 't'
  AND (c.relkind = 'r' OR c.relkind = 'p' AND NOT c.relispartition)
  AND n.nspname NOT IN ('information_schema', 'waltrail')) t
JOIN pg_publication p ON p.pubname IN ('waltrail_db1_inserts', 'waltrail_db1_updates') AND NOT p.puballtables
LEFT JOIN pg_publication_rel m ON m.prpubid = p.oid AND m.prrelid = t.oid
WHERE t.relkind = 'r' AND (m.oid IS NOT NULL) <> (t.relpersistence = 'p'
  AND (p.pubname = 'waltrail_db1_inserts' OR coalesce(NOT t.identity && t.unsent, false)
    OR t.relreplident = 'f' AND (t.unsent = '{}' OR current_setting('server_version_num')::int < 180000)))
ORDER BY t.oid, p.pubname LOOP
        EXECUTE fix.statement;
      END LOOP;

      described := (WITH RECURSIVE candidate AS (SELECT c.oid, n.nspname, c.relname, c.relkind, c.relpersistence, c.relfilenode, c.relnatts, c.relreplident,
  root.oid AS root_oid, root.nspname AS root_nspname, root.relname AS root_relname,
  (SELECT (i.indkey::int2[])[0:i.indnkeyatts - 1] FROM pg_index i
    WHERE i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
      AND (c.relreplident = 'd' AND i.indisprimary OR c.relreplident = 'i' AND i.indisreplident)) AS identity,
  ARRAY(SELECT a.attnum FROM pg_attribute a WHERE a.attrelid = c.oid AND NOT a.attisdropped
    AND (a.attgenerated = 'v' OR a.attgenerated = 's' AND (SELECT to_jsonb(p) ->> 'pubgencols' FROM pg_publication p
      WHERE p.pubname = 'waltrail_db1_inserts') IS DISTINCT FROM 's')) AS unsent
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
WHERE c.oid = ANY (targets) AND c.oid >= 16384 AND c.relpersistence <> 't'
  AND (c.relkind = 'r' OR c.relkind = 'p' AND NOT c.relispartition)
  AND n.nspname NOT IN ('information_schema', 'waltrail')),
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
SELECT json_build_object('snapshot', pg_current_snapshot()::text, 'watch', (SELECT string_agg(e.oid || '.' || e.xmin, ' ' ORDER BY e.oid) FROM pg_event_trigger e
  WHERE e.evtname IN ('waltrail_db1_ddl', 'waltrail_db1_drop', 'waltrail_db1_rewrite') AND e.evtenabled = 'A' HAVING count(*) = 3),
  'tables', json_agg(json_build_object(
    'oid', t.oid::int8, 'schema', t.nspname, 'name', t.relname, 'partitioned', t.relkind = 'p', 'unlogged', t.relpersistence = 'u',
    'root', CASE WHEN t.root_oid IS NOT NULL THEN json_build_object('oid', t.root_oid::int8, 'schema', t.root_nspname, 'name', t.root_relname) END,
    'filenode', t.relfilenode::int8, 'last_num', t.relnatts, 'full', t.relreplident = 'f', 'identity', t.identity,
    'primary_key', (SELECT (i.indkey::int2[])[0:i.indnkeyatts - 1] FROM pg_index i WHERE i.indrelid = t.oid AND i.indisprimary),
    'deferrable', EXISTS (SELECT FROM pg_index i WHERE i.indrelid = t.oid AND i.indisprimary AND NOT i.indimmediate),
    'insert_feed', (SELECT coalesce(m.oid, p.oid) || '.' || p.xmin FROM pg_publication p
  LEFT JOIN pg_publication_rel m ON m.prpubid = p.oid AND m.prrelid = t.oid
  WHERE p.pubname = 'waltrail_db1_inserts' AND (p.puballtables OR m.oid IS NOT NULL) AND t.relpersistence = 'p'
    AND (p.pubinsert AND p.pubtruncate OR p.pubupdate AND p.pubdelete)),
    'update_feed', (SELECT coalesce(m.oid, p.oid) || '.' || p.xmin FROM pg_publication p
  LEFT JOIN pg_publication_rel m ON m.prpubid = p.oid AND m.prrelid = t.oid
  WHERE p.pubname = 'waltrail_db1_updates' AND (p.puballtables OR m.oid IS NOT NULL) AND t.relpersistence = 'p'
    AND (p.pubinsert AND p.pubtruncate OR p.pubupdate AND p.pubdelete)),
    'columns', a.columns
  ) ORDER BY t.relkind, t.oid))
FROM candidate t LEFT JOIN attribute a ON a.oid = t.oid);
      SELECT array_agg(relation) INTO locked FROM pg_locks
        WHERE pid = pg_backend_pid() AND mode = 'AccessExclusiveLock' AND relation = ANY (targets);
      IF described ->> 'tables' IS NOT NULL OR dropped IS NOT NULL THEN
        message := json_build_object('catalog', described, 'dropped', dropped, 'tag', tg_tag,
          'query', CASE WHEN current_setting('waltrail.waltrail_db1_query', true) IS DISTINCT FROM statement_timestamp()::text THEN left(current_query(), 1000000) END,
          'locked', (SELECT json_object_agg(oid, json_build_object(
            'empty', pg_relation_size(oid) = 0,
            'created', CASE WHEN tg_event = 'ddl_command_end' THEN oid IN (SELECT objid FROM pg_event_trigger_ddl_commands()
              WHERE command_tag IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO')) END,
            'writes', CASE WHEN current_setting('track_counts')::bool
              THEN pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid) END)) FROM unnest(locked) oid));
        -- A query of many statements is sent once.
        PERFORM set_config('waltrail.waltrail_db1_query', statement_timestamp()::text, true);
      END IF;
    END IF;

    IF message IS NOT NULL THEN
      PERFORM pg_logical_emit_message(true, prefix,
        convert_to(message::text, CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END));
      -- Decoding sorts a message by where it ends, which is where the next row starts, so in a subtransaction
      -- (as this block is) that row can overtake it. It can only overtake this padding.
      PERFORM pg_logical_emit_message(true, 'waltrail.internal:', ''::text);
    END IF;
    -- This comes last, since its statements fire the event trigger too. If it fails, the streamer's next poll makes up for it.
    IF tg_tag IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'CREATE SCHEMA') AND (SELECT oid FROM pg_proc WHERE proname = 'waltrail_db1_session' AND pronamespace = (SELECT oid FROM pg_namespace WHERE nspname = 'waltrail')) IS NOT NULL THEN
      BEGIN
        FOR fix IN SELECT c.oid, n.nspname, c.relname, format('CREATE TRIGGER waltrail_db1_session BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %1$I.%2$I '
  'EXECUTE FUNCTION waltrail.waltrail_db1_session(); ALTER TABLE ONLY %1$I.%2$I ENABLE ALWAYS TRIGGER waltrail_db1_session', n.nspname, c.relname) AS statement
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE (SELECT oid FROM pg_proc WHERE proname = 'waltrail_db1_session' AND pronamespace = (SELECT oid FROM pg_namespace WHERE nspname = 'waltrail')) IS NOT NULL
  AND c.oid IN (SELECT unnest(w.oid || ARRAY(SELECT relid::oid FROM pg_partition_ancestors(w.oid))) FROM (SELECT t.oid, t.nspname, t.relname FROM (SELECT c.oid, n.nspname, c.relname, c.relkind, c.relpersistence, c.relfilenode, c.relnatts, c.relreplident,
  root.oid AS root_oid, root.nspname AS root_nspname, root.relname AS root_relname,
  (SELECT (i.indkey::int2[])[0:i.indnkeyatts - 1] FROM pg_index i
    WHERE i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
      AND (c.relreplident = 'd' AND i.indisprimary OR c.relreplident = 'i' AND i.indisreplident)) AS identity,
  ARRAY(SELECT a.attnum FROM pg_attribute a WHERE a.attrelid = c.oid AND NOT a.attisdropped
    AND (a.attgenerated = 'v' OR a.attgenerated = 's' AND (SELECT to_jsonb(p) ->> 'pubgencols' FROM pg_publication p
      WHERE p.pubname = 'waltrail_db1_inserts') IS DISTINCT FROM 's')) AS unsent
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
WHERE c.oid = ANY (targets) AND c.oid >= 16384 AND c.relpersistence <> 't'
  AND (c.relkind = 'r' OR c.relkind = 'p' AND NOT c.relispartition)
  AND n.nspname NOT IN ('information_schema', 'waltrail')) t WHERE t.relpersistence = 'p') w)
  AND NOT EXISTS (SELECT FROM pg_trigger g WHERE g.tgrelid = c.oid AND g.tgname = 'waltrail_db1_session')
ORDER BY c.oid LOOP
          EXECUTE fix.statement;
        END LOOP;
      EXCEPTION WHEN OTHERS THEN NULL;
      END;
    END IF;
  EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'waltrail will record this schema change late: %', SQLERRM;
    BEGIN
      PERFORM pg_logical_emit_message(true, prefix, '{"missed": true}'::text);
    EXCEPTION WHEN OTHERS THEN NULL;
    END;
  END;
END
$body$;

DO $waltrail$
DECLARE
  name text;
  event text;
BEGIN
  FOR name, event IN VALUES ('waltrail_db1_ddl', 'ddl_command_end'), ('waltrail_db1_drop', 'sql_drop'), ('waltrail_db1_rewrite', 'table_rewrite') LOOP
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_event_trigger WHERE evtname = name) THEN
      EXECUTE format('CREATE EVENT TRIGGER %I ON %s EXECUTE FUNCTION waltrail.waltrail_db1_watch()', name, event);
      EXECUTE format('ALTER EVENT TRIGGER %I ENABLE ALWAYS', name);
    END IF;
  END LOOP;
END $waltrail$;

GRANT USAGE ON SCHEMA waltrail TO "archiver";
GRANT SELECT ON SEQUENCE waltrail.waltrail_db1_secret TO "archiver";

-- List today's tables.
DO $body$
DECLARE
  fix record;
BEGIN
  FOR fix IN SELECT t.oid, t.nspname, t.relname,
  format('ALTER PUBLICATION %I %s TABLE ONLY %I.%I', p.pubname, CASE WHEN m.oid IS NULL THEN 'ADD' ELSE 'DROP' END, t.nspname, t.relname) AS statement
FROM (SELECT c.oid, n.nspname, c.relname, c.relkind, c.relpersistence, c.relfilenode, c.relnatts, c.relreplident,
  root.oid AS root_oid, root.nspname AS root_nspname, root.relname AS root_relname,
  (SELECT (i.indkey::int2[])[0:i.indnkeyatts - 1] FROM pg_index i
    WHERE i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
      AND (c.relreplident = 'd' AND i.indisprimary OR c.relreplident = 'i' AND i.indisreplident)) AS identity,
  ARRAY(SELECT a.attnum FROM pg_attribute a WHERE a.attrelid = c.oid AND NOT a.attisdropped
    AND (a.attgenerated = 'v' OR a.attgenerated = 's' AND (SELECT to_jsonb(p) ->> 'pubgencols' FROM pg_publication p
      WHERE p.pubname = 'waltrail_db1_inserts') IS DISTINCT FROM 's')) AS unsent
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
WHERE c.oid = ANY (ARRAY(SELECT oid FROM pg_class WHERE relkind IN ('r', 'p'))) AND c.oid >= 16384 AND c.relpersistence <> 't'
  AND (c.relkind = 'r' OR c.relkind = 'p' AND NOT c.relispartition)
  AND n.nspname NOT IN ('information_schema', 'waltrail')) t
JOIN pg_publication p ON p.pubname IN ('waltrail_db1_inserts', 'waltrail_db1_updates') AND NOT p.puballtables
LEFT JOIN pg_publication_rel m ON m.prpubid = p.oid AND m.prrelid = t.oid
WHERE t.relkind = 'r' AND (m.oid IS NOT NULL) <> (t.relpersistence = 'p'
  AND (p.pubname = 'waltrail_db1_inserts' OR coalesce(NOT t.identity && t.unsent, false)
    OR t.relreplident = 'f' AND (t.unsent = '{}' OR current_setting('server_version_num')::int < 180000)))
ORDER BY t.oid, p.pubname LOOP
    EXECUTE fix.statement;
    COMMIT;
  END LOOP;
END
$body$;

-- From here on the server keeps WAL until waltrail has archived it. `waltrail teardown` undoes all of this.
DO $waltrail$
BEGIN
  IF EXISTS (SELECT FROM pg_catalog.pg_replication_slots WHERE slot_name = 'waltrail_db1') THEN
    RETURN;
  ELSIF current_setting('server_version_num')::int >= 170000 AND NOT pg_catalog.pg_is_in_recovery() THEN
    PERFORM pg_catalog.pg_create_logical_replication_slot('waltrail_db1', 'pgoutput', failover => true);
  ELSE
    PERFORM pg_catalog.pg_create_logical_replication_slot('waltrail_db1', 'pgoutput');
  END IF;
-- Without a subtransaction of its own, the call fails in a DO block if it decodes anyone's DDL.
EXCEPTION WHEN duplicate_object THEN
  RAISE;
END $waltrail$;
