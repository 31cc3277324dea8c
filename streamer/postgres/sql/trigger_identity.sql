{{/* The event trigger's part in what identity.sql describes. */}}

{{/* It changes only tables that the transaction has to itself, so nobody waits for it. The rest is left to the next poll. */}}
{{define "fix identities" -}}
IF targets <> '{}' AND current_setting('waltrail.keep_identity', true) IS DISTINCT FROM 'on' THEN
    PERFORM set_config('waltrail.{{.Slot}}_nested', nesting, true);
    BEGIN
      IF tg_tag = 'ALTER TABLE' THEN
        {{template "read statement" .}}
      END IF;
      FOR fix IN SELECT oid, statement,
            -- Somebody else's event trigger may refuse any statement.
            NOT EXISTS (SELECT FROM pg_event_trigger e JOIN pg_proc f ON f.oid = e.evtfoid
              WHERE e.evtenabled <> 'D' AND f.pronamespace <> 'waltrail'::regnamespace) AS sure
          FROM ({{template "identity changes" .}}) changes
          WHERE permitted AND oid IN (SELECT unnest(locked_exclusively))
            AND (current_setting('transaction_isolation') IN ('read committed', 'read uncommitted') OR {{template "snapshot is current"}}) LOOP
        BEGIN
          -- This writes nothing. It gets as far as the missing index only if the table can be altered now, which
          -- an open cursor or a pending trigger rules out.
          EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY USING INDEX "waltrail''s probe"', fix.oid::regclass);
        EXCEPTION WHEN undefined_object THEN
            IF fix.sure THEN certain := certain || fix.statement; ELSE doubtful := doubtful || fix.statement; END IF;
          WHEN OTHERS THEN NULL;
        END;
      END LOOP;
    {{template "note failure"}}
    {{template "run fixes" .}}
    PERFORM set_config('waltrail.{{.Slot}}_nested', '', true);
  END IF;
{{- end}}

{{/* Whether no other transaction has changed what an old snapshot shows of the table in changes. */}}
{{define "snapshot is current" -}}
NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = changes.oid AND c.xmax::text <> '0'
                UNION ALL SELECT FROM pg_index i WHERE i.indrelid = changes.oid AND i.xmax::text <> '0'
                UNION ALL SELECT FROM pg_policy n WHERE n.polrelid = changes.oid AND n.xmax::text <> '0')
              AND (setting <> 'FULL' OR pg_get_replica_identity_index(changes.oid) IS NULL)
{{- end}}

{{/* The server refuses SET UNLOGGED for a table that a publication lists. So before that statement, a table that is
     listed only because waltrail gave it an identity is taken out. Only its owner's statement counts.
     The caller's search_path is hidden here, so a name that several schemas have needs its schema. */}}
{{define "make way for unlogged" -}}
BEGIN
      {{template "read statement" .}}
      IF issued ~* 'SET\s+UNLOGGED' THEN
        doubtful := ARRAY(SELECT format('ALTER PUBLICATION {{.Updates}} DROP TABLE ONLY %s', t.oid::regclass)
          FROM (SELECT c.oid, n.nspname, c.relname, c.relowner FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE c.oid IN (SELECT polrelid FROM pg_policy WHERE starts_with(polname, '{{template "note prefix"}}'))
              AND c.oid IN (SELECT prrelid FROM pg_publication_rel m JOIN pg_publication p ON p.oid = m.prpubid WHERE p.pubname = '{{.Updates}}')
              AND strpos(lower(issued), lower(replace(c.relname, '"', '""'))) > 0 OFFSET 0) t
          WHERE pg_has_role(session_user, t.relowner, 'MEMBER') AND issued ~* ({{template "alters table"}} || 'SET\s+UNLOGGED')
            AND (strpos(lower(replace(issued, '"', '')), lower(t.nspname || '.' || t.relname)) > 0
              OR NOT EXISTS (SELECT FROM pg_class twin WHERE twin.relname = t.relname AND twin.relkind = 'r' AND twin.oid <> t.oid)));
      END IF;
    {{template "note failure"}}
    {{template "run fixes" .}}
{{- end}}

{{/* Sets issued to a text that has the running statement, if that may be one of the two that only their text can tell.
     The call stack has a function's statement. A query of many statements that has neither is searched once. */}}
{{define "read statement" -}}
GET DIAGNOSTICS issued = PG_CONTEXT;
        IF current_setting('waltrail.{{.Slot}}_searched', true) IS DISTINCT FROM statement_timestamp()::text THEN
          IF current_query() ~* 'SET\s+UNLOGGED|IDENTITY\s+FULL' THEN
            issued := issued || ';' || current_query();
          ELSE
            PERFORM set_config('waltrail.{{.Slot}}_searched', statement_timestamp()::text, true);
          END IF;
        END IF;
{{- end}}

{{/* A regular expression for an ALTER TABLE of table t, up to any of its clauses. */}}
{{define "alters table" -}}
format('ALTER\s+TABLE\s+(?:IF\s+EXISTS\s+)?(?:ONLY\s+)?(?:"?%s"?\s*[.]\s*)?"?%s["\s*][^;]*',
      regexp_replace(replace(t.nspname, '"', '""'), '[[:punct:]]', '\\\&', 'g'),
      regexp_replace(replace(t.relname, '"', '""'), '[[:punct:]]', '\\\&', 'g'))
{{- end}}
