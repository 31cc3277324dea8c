{{/* How the event trigger finds the tables that a statement may have changed. */}}

{{/* These locks keep others from changing a table's membership. The query costs as much as the server has locks. */}}
{{define "read locks" -}}
SELECT coalesce(array_agg(relation), '{}'), coalesce(array_agg(relation) FILTER (WHERE mode = 'AccessExclusiveLock'), '{}')
        INTO locked, locked_exclusively FROM pg_locks
        WHERE locktype = 'relation' AND pid = pg_backend_pid() AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock');
{{- end}}

{{define "find dropped" -}}
SELECT array_agg(objid::int8) FILTER (WHERE object_type IN ('table', 'foreign table')),
        coalesce(array_agg(objid) FILTER (WHERE object_type IN ('table column', 'composite type column')
          AND tg_tag NOT IN ('ALTER TABLE', 'ALTER TYPE')), '{}'),
        bool_or(object_type = 'index') AND tg_tag <> 'DROP TABLE'
      INTO dropped, targets, index_dropped FROM pg_event_trigger_dropped_objects() WHERE NOT is_temporary;
      IF index_dropped AND tg_tag = 'ALTER TABLE' THEN
        -- The end of the command is told, since a dropped index leaves no row in the catalog by which it could know.
        PERFORM set_config('waltrail.{{.Slot}}_index', 'dropped', true);
        index_dropped := false;
      ELSIF index_dropped OR targets <> '{}' THEN
        {{template "read locks"}}
        -- A dropped index no longer says whose replica identity it was, but its table is locked.
        targets := targets || ARRAY(SELECT c.oid FROM pg_class c WHERE c.oid = ANY (locked) AND c.relkind = 'r' AND c.relreplident = 'i'
          AND NOT EXISTS (SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indisreplident));
      END IF;
{{- end}}

{{define "find changed" -}}
WITH command AS (SELECT * FROM pg_event_trigger_ddl_commands() WHERE schema_name IS DISTINCT FROM 'pg_temp')
      SELECT ARRAY(
          SELECT objid FROM command WHERE classid = 'pg_class'::regclass AND object_type NOT IN ('index', 'sequence')
          UNION SELECT c.oid FROM command JOIN pg_class c ON c.relnamespace = objid WHERE command_tag = 'ALTER SCHEMA'
          UNION SELECT objid FROM command WHERE classid = 'pg_type'::regclass AND command_tag LIKE 'ALTER %'
          UNION SELECT unnest(extconfig) FROM command JOIN pg_extension e ON e.oid = objid WHERE classid = 'pg_extension'::regclass),
        ARRAY(SELECT objid FROM command WHERE command_tag IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO') AND object_type = 'table'),
        EXISTS (SELECT FROM command WHERE command_tag = 'CREATE SCHEMA')
      INTO targets, created, schema_created;

      IF schema_created THEN
        FOR fix IN SELECT statement, NOT upgrading AND (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) AS sure
            FROM ({{template "add schemas" .}}) s
            WHERE oid IN (SELECT objid FROM pg_event_trigger_ddl_commands() WHERE command_tag = 'CREATE SCHEMA') LOOP
          IF fix.sure THEN certain := certain || fix.statement; ELSE doubtful := doubtful || fix.statement; END IF;
        END LOOP;
      END IF;

      IF targets <@ created THEN
        locked := created;
        locked_exclusively := created;
      ELSE
        {{template "read locks"}}
      END IF;
      IF tg_tag = 'ALTER TABLE' THEN
        index_dropped := current_setting('waltrail.{{.Slot}}_index', true) IS NOT DISTINCT FROM 'dropped';
        PERFORM set_config('waltrail.{{.Slot}}_index', '', true);
        {{template "narrow to moved partitions" .}}
      END IF;
{{- end}}

{{/* A table may have thousands of partitions, and ATTACH or DETACH names the table but changes just one. The others can
     have changed only if the table's own catalog rows have, since this transaction last reported them. */}}
{{define "narrow to moved partitions" -}}
FOR target IN SELECT oid FROM pg_class WHERE oid = ANY (targets) AND relkind = 'p' LOOP
          SELECT md5(message_key::text || target || string_agg(version, ' ' ORDER BY version)) INTO signature FROM (
            SELECT 'c' || ctid, xmin FROM pg_class WHERE oid = target
            UNION ALL SELECT 'a' || ctid, xmin FROM pg_attribute WHERE attrelid = target
            UNION ALL SELECT 'i' || ctid, xmin FROM pg_index WHERE indrelid = target) own(version, writer)
          WHERE age(writer) <= 0;
          IF strpos(coalesce(current_setting('waltrail.{{.Slot}}_reported', true), ''), signature) = 0 THEN
            PERFORM set_config('waltrail.{{.Slot}}_reported', concat(current_setting('waltrail.{{.Slot}}_reported', true), signature), true);
          ELSIF has_key AND NOT index_dropped THEN
            targets := array_remove(targets, target);
          END IF;
          -- The command names neither an attached nor a detached partition, but it has just locked it and written its row.
          targets := targets
            || ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = target AND age(xmin) <= 0
              AND inhrelid IN (SELECT unnest(locked_exclusively)) ORDER BY cmin::text::int8 DESC LIMIT 1)
            || ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (locked_exclusively) AND oid <> target AND relkind IN ('r', 'p')
              AND NOT relispartition AND age(xmin) <= 0 ORDER BY cmin::text::int8 DESC LIMIT 3);
        END LOOP;
{{- end}}
