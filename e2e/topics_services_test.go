//go:build services

package e2e

import (
	"crypto/tls"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestTopicsAreReadOverTLSWithALogin(t *testing.T) {
	s := newSite(t)
	s.db.DemandTLS(t)
	s.write("../ca.pem", []byte(s.db.Certificate(t)))
	_, kafka := testenv.StartKafka(t, &tls.Config{Certificates: []tls.Certificate{s.db.KeyPair(t)}}, kfake.EnableSASL(),
		kfake.Superuser("SCRAM-SHA-256", "ann", "GONE-canary"))
	s.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
	s.run("stream", "--once")
	brokers := kafka.URL + "," + kafka.URL
	ca := s.path("../ca.pem")
	s.run("forward", "--to", "kafka://ann:GONE-canary@"+brokers+"?sasl=scram-sha-256&ca="+ca)

	back := siteAt(t, "kafka://ann:GONE-canary@"+brokers+"/cdc?sasl=scram-sha-256")
	logs := back.expect(1, args("doctor"), "certificate").stdout
	logs += back.expect(1,
		args("doctor", "--source-ca", ca, "--source", "kafka://ann:GONE-canary2@"+brokers+"/cdc?sasl=scram-sha-256"),
		"the login").stdout
	logs += back.run("stream", "--once", "--source-ca", ca).stderr
	equal(t, "rows", back.query("SELECT id FROM public.t ORDER BY id"), "id\n1\n2")
	equal(t, "the password is shown", strings.Contains(logs, "GONE"), false)
}
