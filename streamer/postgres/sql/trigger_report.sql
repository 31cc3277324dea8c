{{/* The report that the event trigger sends through the WAL, which observe.go reads. */}}

{{define "build report" -}}
described := ({{template "describe" .}});
        IF described ->> 'tables' IS NOT NULL OR dropped IS NOT NULL THEN
          message := json_build_object('catalog', described, 'dropped', dropped, 'tag', tg_tag, 'kept_indexes', index_dropped IS NOT TRUE,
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
