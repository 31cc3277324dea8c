//go:build integration

package search

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/testenv"
)

func open(t *testing.T, url string) sink.Sink {
	at, err := serviceurl.Parse(url, "")
	require.NoError(t, err)
	target, err := New(at)
	require.NoError(t, err)
	opened, err := target.Open(t.Context())
	require.NoError(t, err)
	t.Cleanup(opened.Close)
	return opened
}

func TestRequestsAreSignedForTheDomainsRegion(t *testing.T) {
	testenv.Isolate()
	hosts := []string{"search-shop-abc.eu-west-2.es.amazonaws.com", "search-shop-abc.aos.eu-west-2.on.aws"}
	for _, host := range hosts {
		if region := open(t, "opensearch://"+host+"?auth=aws").(*cluster).aws.Region; region != "eu-west-2" {
			t.Errorf("%s is signed for %s", host, region)
		}
	}
}

func TestAFieldFromTheIndexStaysOnOneLine(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/_mget" {
			_, _ = io.WriteString(w, "{\"docs\": [{\"_source\": {\"tags\": [\n1,\n2]}}]}")
			return
		}
		if body, _ := io.ReadAll(r.Body); !strings.HasSuffix(string(body), "\n"+`{"id":1,"tags":[1,2]}`+"\n") {
			t.Errorf("the request is %s", body)
		}
		_, _ = io.WriteString(w, `{"items": [{"index": {}}]}`)
	}))
	defer server.Close()
	event := &sink.Event{Topic: "t", Key: []byte("1"), Value: []byte(`{"id":1}`), Unchanged: []string{"tags"}}
	require.NoError(t, open(t, "opensearch://"+server.Listener.Addr().String()).Send(t.Context(), []*sink.Event{event}))
}
