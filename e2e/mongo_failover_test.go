//go:build heavy

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestHeavyMongoDBFailsOverWithTLS(t *testing.T) {
	t.Parallel()
	set := testenv.StartMongoSet(t)
	s := siteAt(t, set.URL("shop"))
	set.Run(t, "shop", `{"insert": "counter", "documents": [{"_id": 1, "n": 0}], "writeConcern": {"w": 3}}`)

	// A refusal takes as long as the driver looks for a server.
	hasty := set.URL("shop") + "&serverSelectionTimeoutMS=2000"
	stranger, _ := testenv.NewCertificate(t)
	s.expect(1, args("doctor", "--source", hasty))
	s.expect(1, args("doctor", "--source", hasty+"&tls=true"), "certificate")
	s.expect(1, args("doctor", "--source", hasty+"&tlsInsecure=true", "--source-ca", string(stranger)), "certificate")
	s.env = append(s.env, "WALTRAIL_SOURCE_CA="+string(set.Certificate))
	s.run("stream", "--once")

	// The driver repeats a write that a failover interrupts, and the server applies it once.
	writes := 0
	write := func() {
		for range 20 {
			writes++
			_, err := set.Database("shop").Collection("counter").
				UpdateByID(t.Context(), 1, bson.M{"$inc": bson.M{"n": 1}})
			require.NoError(t, err)
		}
	}
	process := s.startStreaming("stream", "--flush-interval", "100ms")
	write()
	set.Run(t, "admin", `{"replSetStepDown": 5, "secondaryCatchUpPeriodSecs": 4, "force": true}`)
	write()
	s.run("diff")
	write()
	set.Primary(t).Stop(os.Kill)
	write()
	s.run("diff")
	s.stop(process)

	s.checkSeq()
	var want []string
	for n := 1; n <= writes; n++ {
		want = append(want, fmt.Sprintf(`{"n":{"$numberInt":"%d"}}`, n))
	}
	equal(t, "the updates", s.duck("SELECT after['document'] FROM raw WHERE op = 'u' ORDER BY seq"),
		strings.Join(want, "\n"))
	equal(t, "copied rows", s.duck("SELECT count(*) FROM raw WHERE op = 'r'"), "1")
}
