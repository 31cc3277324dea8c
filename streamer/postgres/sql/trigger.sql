{{/* The event trigger's body. It runs inside the application's DDL, so it must never fail, and should cost little.

Each EXCEPTION block is a subtransaction, and one that writes takes an id, of which the server caches only 64 for a
transaction. So the blocks only read. A write that cannot fail runs outside them, and only the rare other writes inside. */}}
{{define "trigger body"}}
#variable_conflict use_column
DECLARE
  message_token text;
  message_key bytea;
  has_key boolean := false;
  -- The tables that the statement may have changed, created and dropped, and those on which this transaction has a lock.
  targets oid[] := '{}';
  created oid[] := '{}';
  dropped int8[];
  locked oid[] := '{}';
  locked_exclusively oid[] := '{}';
  -- Statements to run: those that cannot fail, and the others.
  certain text[] := '{}';
  doubtful text[] := '{}';
  guarded text[];
  available boolean;
  upgrading boolean;
  missed boolean := false;
  fix record;
  target oid;
  signature text;
  alteration text;
  index_dropped boolean;
  schema_created boolean;
  usable boolean;
  listed boolean;
  described json;
  message json;
  sealed text;
  -- The running statement's text, and what tells this trigger that it was fired by one of its own statements.
  issued text := '';
  nesting text;
BEGIN
  IF tg_tag = 'CREATE TRIGGER' OR tg_tag LIKE '% PUBLICATION' AND tg_event <> 'sql_drop' THEN RETURN; END IF;

  BEGIN
    {{template "read key" .}} INTO message_token, message_key;
    has_key := FOUND;
  EXCEPTION WHEN object_not_in_prerequisite_state THEN NULL;
    WHEN OTHERS THEN has_key := NULL;
  END;
  nesting := encode(sha256(coalesce(message_key, '') || timestamptz_send(statement_timestamp())), 'hex');
  IF current_setting('waltrail.{{.Slot}}_nested', true) = nesting THEN RETURN; END IF;
  -- With no key of its own, this database may be a restored dump or a clone.
  IF NOT has_key AND tg_tag NOT LIKE '% PUBLICATION' THEN
    IF waltrail.{{.Slot}}_retire() THEN RETURN; END IF;
  END IF;
  IF tg_event = 'ddl_command_start' THEN
    {{template "make way for unlogged" .}}
    RETURN;
  END IF;

  BEGIN
    upgrading := EXISTS (SELECT FROM pg_publication WHERE pubname = '{{.Next}}');
    IF tg_event = 'table_rewrite' THEN
      -- 2 is a default that differs by row, 4 a column's conversion, 8 a new access method, which hides an added column's default.
      IF pg_event_trigger_table_rewrite_reason() & 14 <> 0 THEN
        message := json_build_object('rewritten', pg_event_trigger_table_rewrite_oid()::int8);
      END IF;
    ELSIF tg_tag LIKE '% PUBLICATION' THEN
      missed := EXISTS (SELECT FROM pg_event_trigger_dropped_objects()
        WHERE object_type = 'publication namespace' AND address_args = ARRAY['{{.Inserts}}']);
    ELSIF tg_event = 'sql_drop' THEN
      {{template "find dropped" .}}
    ELSE
      {{template "find changed" .}}
    END IF;

    IF targets <> '{}' THEN
      -- Add the children of these tables, and whatever uses these types.
      WITH RECURSIVE affected(oid) AS (
        SELECT unnest(targets)
        UNION
        SELECT next FROM affected, unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = affected.oid)
          || ARRAY(SELECT objid FROM pg_depend WHERE refclassid = 'pg_type'::regclass AND refobjid = affected.oid
            AND classid IN ('pg_type'::regclass, 'pg_class'::regclass))
          || ARRAY(SELECT reltype FROM pg_class WHERE pg_class.oid = affected.oid)) next)
      SELECT array_agg(oid) INTO targets FROM affected;
    END IF;
  {{template "note failure"}}
  {{template "run fixes" .}}

  {{template "fix identities" .}}

  IF targets <> '{}' OR index_dropped THEN
    BEGIN
      IF current_setting('transaction_isolation') IN ('read committed', 'read uncommitted') THEN
        SELECT coalesce(array_agg(statement) FILTER (WHERE sure), '{}'), coalesce(array_agg(statement) FILTER (WHERE NOT sure), '{}')
        INTO certain, doubtful
        FROM (SELECT statement, permitted AND NOT upgrading AND oid IN (SELECT unnest(locked)) AS sure
          FROM ({{template "membership changes" .}}) changes) fixes;
      ELSE
        {{template "plan fixes from an old snapshot" .}}
      END IF;
    {{template "note failure"}}
    {{template "run fixes" .}}
  END IF;

  IF has_key THEN
    BEGIN
      IF targets <> '{}' OR dropped IS NOT NULL THEN
        {{template "build report" .}}
      END IF;
    {{template "note failure"}}
    BEGIN
      IF missed THEN message := (coalesce(message::jsonb, '{}') || '{"missed": true}')::json; END IF;
      IF message IS NOT NULL THEN
        {{template "seal report" .}}
      END IF;
    {{template "note failure"}}
    IF sealed IS NOT NULL THEN
      -- Any role may write to the WAL. The token tells this message from a forged one.
      PERFORM pg_logical_emit_message(true, '{{.Prefix}}' || message_token, sealed);
      -- Decoding sorts a message by where it ends, which is where the next row starts, so after a savepoint
      -- that row can overtake it. It can only overtake this padding.
      PERFORM pg_logical_emit_message(true, '{{.Prefix}}', ''::text);
    END IF;
  END IF;

  -- This comes last, since its statements fire the event trigger too. If it fails, the streamer's next poll makes up for it.
  IF created <> '{}' AND {{template "session function oid" .}} IS NOT NULL THEN
    BEGIN
      FOR fix IN SELECT s.statement, s.oid = ANY (created) AND pg_has_role(c.relowner, 'USAGE') AS sure
          FROM ({{template "add session triggers" .}}) s JOIN pg_class c USING (oid) LOOP
        IF fix.sure THEN certain := certain || fix.statement; ELSE doubtful := doubtful || fix.statement; END IF;
      END LOOP;
    {{template "note failure"}}
    {{template "run fixes" .}}
  END IF;
END
{{end}}

{{/* Ends a block. The failure goes to the server's log and to the streamer, and the application sees nothing. */}}
{{define "note failure" -}}
EXCEPTION WHEN OTHERS THEN
      RAISE LOG 'waltrail will record this schema change late: %', SQLERRM;
      missed := true;
    END;
{{- end}}

{{/* From version 15 on, a transaction that alters a publication locks it until it ends. A table that cannot be added now
     is left to the streamer's next poll, and copied. But one that has lost its identity must go, or its next UPDATE would fail. */}}
{{define "run fixes" -}}
guarded := '{}';
    FOR fix IN SELECT statement, sure, (regexp_match(statement, '^ALTER PUBLICATION ([a-z0-9_]+) '))[1] AS publication
        FROM (SELECT unnest(certain), true UNION ALL SELECT unnest(doubtful), false) fixes(statement, sure) LOOP
      available := fix.publication IS NULL;
      IF NOT available THEN
        {{template "reserve publication" .}}
      END IF;
      IF available AND fix.sure THEN
        PERFORM set_config('lock_timeout', '0', true);
        EXECUTE fix.statement;
      ELSIF available THEN
        guarded := guarded || fix.statement;
      ELSIF starts_with(fix.statement, 'ALTER PUBLICATION {{.Updates}} DROP ') THEN
        BEGIN
          PERFORM set_config('lock_timeout', '0', true);
          EXECUTE fix.statement;
        {{template "note failure"}}
      END IF;
      PERFORM set_config('lock_timeout', '2s', true);
    END LOOP;
    IF guarded <> '{}' THEN
      BEGIN
        FOREACH alteration IN ARRAY guarded LOOP
          EXECUTE alteration;
        END LOOP;
      {{template "note failure"}}
    END IF;
    certain := '{}';
    doubtful := '{}';
{{- end}}

{{/* Sets available if fix.publication can be altered without waiting. The advisory lock keeps other event triggers off it,
     and the probe finds anyone else. A transaction waits for 100 ms at most, and once. It never joins a lock's queue
     for longer than a moment, so it causes no deadlock. */}}
{{define "reserve publication" -}}
FOR attempt IN 1..10 LOOP
          IF current_setting('server_version_num')::int < 150000 OR pg_try_advisory_xact_lock(hashtextextended(fix.publication, 0)) THEN
            BEGIN
              PERFORM set_config('lock_timeout', '1ms', true);
              PERFORM pg_get_object_address('publication', ARRAY[fix.publication], '{}');
              -- This gives the probe's lock up again.
              RAISE SQLSTATE 'WT001';
            EXCEPTION WHEN OTHERS THEN
              available := SQLSTATE = 'WT001';
            END;
          END IF;
          EXIT WHEN available OR current_setting('waltrail.{{.Slot}}_waited', true) = 'on';
          PERFORM pg_sleep(0.01);
        END LOOP;
        IF NOT available THEN PERFORM set_config('waltrail.{{.Slot}}_waited', 'on', true); END IF;
{{- end}}

{{/* These locks keep others from changing a table's membership. The query costs as much as the server has locks. */}}
{{define "read locks" -}}
SELECT coalesce(array_agg(relation), '{}'), coalesce(array_agg(relation) FILTER (WHERE mode = 'AccessExclusiveLock'), '{}')
        INTO locked, locked_exclusively FROM pg_locks
        WHERE locktype = 'relation' AND pid = pg_backend_pid() AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock');
{{- end}}

{{define "find dropped" -}}
SELECT array_agg(objid::int8) FILTER (WHERE object_type = 'table'),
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

{{/* Under REPEATABLE READ a query sees the catalog as it was at the transaction's start, while the server goes by today's.
     So each fix is checked with functions that see today's catalog too. */}}
{{define "plan fixes from an old snapshot" -}}
FOR fix IN SELECT DISTINCT ON (oid, pubname) * FROM (
            SELECT oid, pubname, adding, permitted, true AS planned FROM ({{template "membership changes" .}}) changes
            -- Any table may have lost an identity that the snapshot does not show.
            UNION ALL SELECT member, '{{.Updates}}', false, false, false
            FROM unnest(targets || CASE WHEN index_dropped THEN locked END) member) fixes
            ORDER BY oid, pubname, planned DESC LOOP
          BEGIN
            SELECT address.objid IS NOT NULL INTO listed FROM pg_identify_object_as_address('pg_class'::regclass, fix.oid, 0),
              pg_get_object_address('publication relation', object_names, ARRAY[fix.pubname::text]) address;
          EXCEPTION WHEN OTHERS THEN
            listed := false;
          END;
          CONTINUE WHEN NOT listed AND NOT (fix.adding AND pg_relation_is_publishable(fix.oid) IS TRUE);
          usable := fix.pubname <> '{{.Updates}}' OR pg_get_replica_identity_index(fix.oid) IS NOT NULL
            OR EXISTS (SELECT FROM pg_class, pg_snapshot_xmin(pg_current_snapshot()) oldest, age(oldest::xid) oldest_age
              WHERE oid = fix.oid AND relreplident = 'f'
                -- A transaction that the snapshot misses may have replaced this row.
                AND CASE WHEN age(xmax) > oldest_age THEN true
                  ELSE pg_xact_status((oldest::text::int8 + oldest_age - age(xmax))::text::xid8) <> 'committed' END);
          CONTINUE WHEN listed = (usable AND (fix.adding OR NOT fix.planned));
          missed := missed OR NOT fix.planned;
          alteration := format('ALTER PUBLICATION %I %s TABLE ONLY %s', fix.pubname, CASE WHEN listed THEN 'DROP' ELSE 'ADD' END, fix.oid::regclass);
          IF fix.permitted AND NOT upgrading AND fix.oid = ANY (locked) THEN
            certain := certain || alteration;
          ELSE
            doubtful := doubtful || alteration;
          END IF;
        END LOOP;
{{- end}}

{{define "build report" -}}
described := ({{template "describe" .}});
        IF described ->> 'tables' IS NOT NULL OR dropped IS NOT NULL THEN
          message := json_build_object('catalog', described, 'dropped', dropped, 'tag', tg_tag,
            'old_snapshot', current_setting('transaction_isolation') IN ('repeatable read', 'serializable'),
            'query', CASE WHEN current_setting('waltrail.{{.Slot}}_query', true) IS DISTINCT FROM statement_timestamp()::text THEN left(current_query(), 1000000) END,
            'locked', (SELECT json_object_agg(oid, json_build_object(
              'empty', pg_relation_size(oid) = 0,
              'created', oid = ANY (created),
              'writes', CASE WHEN current_setting('track_counts')::bool
                THEN pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid) END))
              FROM (SELECT unnest(targets) INTERSECT SELECT unnest(locked_exclusively)) own(oid)));
          -- A query of many statements is sent once.
          PERFORM set_config('waltrail.{{.Slot}}_query', statement_timestamp()::text, true);
        END IF;
{{- end}}

{{/* Every consumer of logical messages gets this one, and it holds the query's text and columns' defaults. So it is
     encrypted. The server has no cipher without an extension, so SHA-256 in counter mode makes the key stream.
     secret.go reverses it. The result is base64, because some consumers take a message for text. */}}
{{define "seal report" -}}
-- An administrator may have revoked the function that sends it.
        IF (SELECT bool_and(has_function_privilege(oid, 'EXECUTE')) FROM pg_proc
            WHERE proname = 'pg_logical_emit_message' AND pronamespace = 'pg_catalog'::regnamespace) THEN
          WITH input AS MATERIALIZED (SELECT uuid_send(gen_random_uuid()) AS nonce,
            convert_to(message::text, getdatabaseencoding()) AS plain)
          SELECT encode(nonce || substr(varbit_send(('x' || encode(plain, 'hex'))::varbit # ('x' || encode(substr(pad, 1, length(plain)), 'hex'))::varbit), 5), 'base64')
          INTO sealed FROM input, LATERAL (SELECT string_agg(sha256(message_key || nonce || int4send(block)), '' ORDER BY block) AS pad
            FROM generate_series(0, length(plain) / 32) block) stream;
        END IF;
{{- end}}
