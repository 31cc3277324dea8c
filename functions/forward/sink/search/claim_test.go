//go:build integration

package search

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/functions/forward/sink"
)

func TestAnIndexHasOneArchive(t *testing.T) {
	for _, test := range []struct {
		name, meta string
		foreign    int
		// stored is the mapping that must be written, if any.
		stored, refusal string
	}{
		{name: "ours", meta: `{"waltrail_archive": "A"}`},
		{name: "another's", meta: `{"waltrail_archive": "B"}`, refusal: "filled by another archive"},
		{name: "nobody's", meta: `{"team": "x"}`, stored: `{"_meta":{"team":"x","waltrail_archive":"A"}}`},
		{name: "nobody's, with later seqs", meta: `{}`, foreign: 1, refusal: "filled by another archive"},
	} {
		t.Run(test.name, func(t *testing.T) {
			var stored []byte
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				switch {
				case strings.HasSuffix(r.URL.Path, "_count"):
					fmt.Fprintf(w, `{"count": %d}`, test.foreign)
				case r.Method == http.MethodPut:
					stored, _ = io.ReadAll(r.Body)
					fmt.Fprint(w, "{}")
				default:
					fmt.Fprintf(w, `{"t": {"mappings": {"_meta": %s}}}`, test.meta)
				}
			}))
			defer server.Close()

			claimer := open(t, "opensearch://"+server.Listener.Addr().String()).(sink.Claimer)
			err := claimer.Claim(t.Context(), sink.Owner{Archive: "A"}, []*sink.Event{{Topic: "t"}})
			if test.refusal == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, test.refusal)
			}
			require.Equal(t, test.stored, string(stored))
		})
	}
}
