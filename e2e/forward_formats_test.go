//go:build services

package e2e

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/waltrail/waltrail/internal/testenv"
)

// encodings has a type, a value, and its JSON: by default, and with readable decimals and times if that differs.
var encodings = [][4]string{
	{"bool", "true", "true"},
	{"int2", "-7", "-7"},
	{"int8", "9007199254740993", "9007199254740993"},
	{"float4", "'NaN'", `"NaN"`},
	{"float8", "3", "3.0"},
	{"float8", "1e100", "1e+100"},
	{
		"numeric(10,2)",
		"12.34",
		`"BNI="`,
		`"12.34"`,
	},
	{"numeric(10,2)", "-1.28", `"gA=="`, `"-1.28"`},
	{"numeric(10,2)", "1.28", `"AIA="`, `"1.28"`},
	{"numeric", "1.50", `{"scale":2,"value":"AJY="}`, `"1.50"`},
	{"numeric(10,2)", "'NaN'", "null", `"NAN"`},
	{"money", "-1234.5", `"/h3G"`, `"-1234.50"`},
	{"date", "'1969-12-31'", "-1", `"1969-12-31"`},
	{"date", "'infinity'", "null", `"infinity"`},
	{"timestamp", "'2018-06-20 15:13:16.945104'", "1529507596945104", `"2018-06-20T15:13:16.945104Z"`},
	{
		"timestamp(3)",
		"'1969-12-31 23:59:59.999'",
		"-1",
		`"1969-12-31T23:59:59.999000Z"`,
	},
	{"timestamp", "'infinity'", "9223372036825200000", `"infinity"`},
	{
		"timestamptz",
		"'2026-03-04 05:06:07.08+01'",
		`"2026-03-04T04:06:07.080000Z"`,
	},
	{"timestamptz(0)", "'0044-03-15 12:00+00 BC'", `"-0043-03-15T12:00:00Z"`},
	{
		"time",
		"'24:00'",
		"86400000000",
		`"24:00:00"`,
	},
	{"time(3)", "'00:00:01.5'", "1500", `"00:00:01.5"`},
	{"timetz", "'01:00:00.5+05:30'", `"19:30:00.5Z"`},
	{
		"interval",
		"'1 mon -1 day -00:00:00.5'",
		"2543399500000",
		`"P0Y1M-1DT0H0M-0.5S"`,
	},
	{"interval", "'-1 year -2 mons'", "-36817200000000", `"P-1Y-2M0DT0H0M0S"`},
	{"bytea", `'\x00ff'`, `"AP8="`},
	{"bit(1)", "'1'", "true"},
	{"bit(10)", "'1000000011'", `"AwI="`},
	{
		"uuid",
		"'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'",
		`"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"`,
	},
	{"jsonb", `'{"a":1}'`, `"{\"a\": 1}"`},
	{
		"text",
		`E'a\n"\\é\uffff'`,
		`"a\u000a\"\\é\uffff"`,
	},
	{"text", "NULL", "null"},
	{"inet", "'10.0.0.1'", `"10.0.0.1"`},
	{
		"int[]",
		"'{1,NULL}'",
		"[1,null]",
	},
	{"text[]", `'{"a b",NULL,"NULL"}'`, `["a b",null,"NULL"]`},
	{"numeric[]", "'{1.5}'", `[{"scale":1,"value":"Dw=="}]`, `["1.5"]`},
	{"int[]", "'{{1},{2}}'", "null"},
}

// fitsSchema holds a value to a schema of Kafka Connect.
func fitsSchema(t *testing.T, path string, schema map[string]any, value any) {
	fits := false
	switch kind := schema["type"].(string); value := value.(type) {
	case nil:
		fits = schema["optional"] == true
	case map[string]any:
		known, _ := schema["fields"].([]any)
		for _, field := range known {
			name := field.(map[string]any)["field"].(string)
			fitsSchema(t, path+"."+name, field.(map[string]any), value[name])
			delete(value, name)
		}
		fits = kind == "map" || kind == "struct" && len(value) == 0
	case []any:
		for _, item := range value {
			fitsSchema(t, path+"[]", schema["items"].(map[string]any), item)
		}
		fits = kind == "array"
	case bool:
		fits = kind == "boolean"
	case float64:
		fits = strings.HasPrefix(kind, "int") || kind == "float" || kind == "double"
	case string:
		fits = kind == "string" || kind == "bytes" || value == "NaN"
	}
	equal(t, fmt.Sprint(path, " fits ", schema), fits, true)
}

func TestForwardEncodesAsDebezium(t *testing.T) {
	s := newSite(t)
	var columns, values string
	for i, e := range encodings {
		columns = columns + fmt.Sprintf(", c%d %s", i, e[0])
		values = values + ", " + e[1]
	}
	s.sql(`CREATE TABLE "odd one" (id int PRIMARY KEY, "2 big" text` + columns + `); ALTER TABLE "odd one" ALTER "2 big" SET STORAGE EXTERNAL`)
	s.run("stream", "--once")
	s.sql(`BEGIN; SELECT pg_logical_emit_message(true, 'waltrail.context', '{"actor": "ann"}'); INSERT INTO "odd one" VALUES (1, repeat('x', 3000)` + values + `); UPDATE "odd one" SET c0 = false; COMMIT;
		UPDATE "odd one" SET id = 2; DELETE FROM "odd one"; SELECT pg_logical_emit_message(false, 'note', 'hi'); TRUNCATE "odd one"; DROP TABLE "odd one"`)
	s.run("stream", "--once")

	printed := s.run("forward", "--to", "-").stdout
	events := envelopes(t, printed)
	readable := envelopes(t, s.run("replay", "--to", "-", "--decimals", "String", "--times", "ISO").stdout)
	var ops string
	for _, e := range events {
		ops += e.Op
	}
	equal(t, "operations", ops, "scudcdmtst")
	for i, e := range encodings {
		name := fmt.Sprint("c", i)
		equal(t, e[0]+" "+e[1], string(events[1].After[name])+" "+string(readable[1].After[name]),
			e[2]+" "+cmp.Or(e[3], e[2]))
	}
	equal(t, "what does not fit", fmt.Sprint(events[1].Source.Exact), "map[c10:NaN c13:infinity c35:{{1},{2}}]")
	equal(t, "an unsent value",
		string(events[2].After["2 big"])+fmt.Sprint(events[2].Source.Unchanged, events[2].Before == nil),
		`"__debezium_unavailable_value"[2 big] true`)
	equal(t, "a large value under a new key", len(events[4].After["2 big"]), 3002)
	contains(t, strings.Split(printed, "\n")[2], `"connector":"postgresql"`, `"snapshot":"false"`, `"db":"`+s.db.Name,
		`"context":{"actor":"ann"}`, `"total_order":2,"data_collection_order":2`)
	contains(t, printed, `"message":{"prefix":"note","content":"aGk="}`, `"type":"DROP"`, `"ddl":"DROP TABLE`)
	contains(t, s.run("replay", "--to", "-", "--format", "flat", "--column", "id", "--operation", "deletes").stdout,
		`{"id":2,"__op":"d","__deleted":"true","__schema":"public","__table":"odd one","__source_ts_ms":`)
	for _, format := range args("debezium", "flat") {
		for line := range strings.Lines(s.run("replay", "--to", "-", "--schemas", "--format", format).stdout) {
			both := decode[map[string]map[string]any](t, []byte(line))
			fitsSchema(t, format, both["schema"], both["payload"])
		}
	}

	// Kafka demands TLS and a login, and Avro's reader is a library's.
	s.db.DemandTLS(t)
	s.write("../ca.pem", []byte(s.db.Certificate(t)))
	certificate := s.db.KeyPair(t)
	_, kafka := testenv.StartKafka(t, &tls.Config{Certificates: []tls.Certificate{certificate}}, kfake.EnableSASL(),
		kfake.Superuser("SCRAM-SHA-512", "ann", "GONE/canary"), kfake.DefaultNumPartitions(1))
	secured := kafka.URL
	registry := srfake.New()
	defer registry.Close()
	address := "kafka://ann:GONE%2Fcanary@" + secured + "?sasl=SCRAM-SHA-512&ca=ca.pem"
	log := s.run("forward", "--to", address, "--registry", registry.URL())
	equal(t, "the password is shown", strings.Contains(log.stdout+log.stderr+fmt.Sprint(s.objects("sinks/")), "GONE"),
		false)
	schemas, err := sr.NewClient(sr.URLs(registry.URL()))
	require.NoError(t, err)
	read := func(content []byte) (value map[string]any) {
		if content == nil {
			return nil
		}
		id, rest, err := new(sr.ConfluentHeader).DecodeID(content)
		require.NoError(t, err)
		stored, err := schemas.SchemaByID(t.Context(), id)
		require.NoError(t, err)
		schema, err := avro.Parse(stored.Schema)
		require.NoError(t, err)
		rest, err = schema.Decode(rest, &value)
		equal(t, "what is left", fmt.Sprint(len(rest), err), "0 <nil>")
		return value
	}
	roots := x509.NewCertPool()
	roots.AddCert(certificate.Leaf)
	var seen []string
	for _, record := range records(t, secured, "^cdc", kgo.DialTLSConfig(&tls.Config{RootCAs: roots}), kgo.SASL(scram.Auth{User: "ann", Pass: "GONE/canary"}.AsSha512Mechanism())) {
		value := read(record.Value)
		seen = append(seen, fmt.Sprint(strings.Replace(record.Topic, s.db.Name, "db", 1), " ", read(record.Key)["id"],
			" ", value["op"], " ", record.Headers[len(record.Headers)-1].Key))
		if after, _ := value["after"].(map[string]any); len(seen) == 4 {
			equal(
				t,
				"values",
				fmt.Sprintf("%v %v %v %v %v %v %v", after["c0"], after["c2"], after["c3"], after["c6"], after["c9"],
					after["c33"], len(after["_2_u0020big"].(string))),
				"true 9007199254740993 NaN 617/50 map[scale:2 value:[0 150]] [a b <nil> NULL] 3000",
			)
		}
	}
	const topic = "cdc.db.public.odd_u0020one "
	equal(t, "records", lines(seen...), lines("cdc.db <nil> s step", "cdc.db <nil> s step",
		"cdc.db.message <nil> m step", topic+"1 c step", topic+"1 u step", topic+"1 d __debezium.newkey",
		topic+"1 <nil> step", topic+"2 c __debezium.oldkey", topic+"2 d step", topic+"2 <nil> step"))
}
