{{/* The event trigger's body. It runs inside the application's DDL, so it must never fail. */}}
{{define "trigger body"}}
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
    SELECT '{{.Prefix}}' || last_value INTO prefix FROM waltrail.{{.Slot}}_secret;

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

      FOR fix IN {{template "membership" .}} LOOP
        EXECUTE fix.statement;
      END LOOP;

      described := ({{template "describe" .}});
      SELECT array_agg(relation) INTO locked FROM pg_locks
        WHERE pid = pg_backend_pid() AND mode = 'AccessExclusiveLock' AND relation = ANY (targets);
      IF described ->> 'tables' IS NOT NULL OR dropped IS NOT NULL THEN
        message := json_build_object('catalog', described, 'dropped', dropped, 'tag', tg_tag,
          'query', CASE WHEN current_setting('waltrail.{{.Slot}}_query', true) IS DISTINCT FROM statement_timestamp()::text THEN left(current_query(), 1000000) END,
          'locked', (SELECT json_object_agg(oid, json_build_object(
            'empty', pg_relation_size(oid) = 0,
            'created', CASE WHEN tg_event = 'ddl_command_end' THEN oid IN (SELECT objid FROM pg_event_trigger_ddl_commands()
              WHERE command_tag IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO')) END,
            'writes', CASE WHEN current_setting('track_counts')::bool
              THEN pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid) END)) FROM unnest(locked) oid));
        -- A query of many statements is sent once.
        PERFORM set_config('waltrail.{{.Slot}}_query', statement_timestamp()::text, true);
      END IF;
    END IF;

    IF message IS NOT NULL THEN
      PERFORM pg_logical_emit_message(true, prefix,
        convert_to(message::text, CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END));
      -- Decoding sorts a message by where it ends, which is where the next row starts, so in a subtransaction
      -- (as this block is) that row can overtake it. It can only overtake this padding.
      PERFORM pg_logical_emit_message(true, '{{.Prefix}}', ''::text);
    END IF;
    -- This comes last, since its statements fire the event trigger too. If it fails, the streamer's next poll makes up for it.
    IF tg_tag IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'CREATE SCHEMA') AND {{template "session function oid" .}} IS NOT NULL THEN
      BEGIN
        FOR fix IN {{template "add session triggers" .}} LOOP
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
{{end}}
