{{/* How the event trigger runs its own statements, without failing or holding up the application's. */}}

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
