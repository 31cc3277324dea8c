//go:build integration

package warehouse

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

type glueEntry struct {
	Name, DatabaseName, TableType string
	VersionID                     string `json:"VersionId"`
	Parameters                    map[string]string
}

// oneTableGlue is a fake Glue that keeps only the table written last. With a refusal set, every call fails with it.
type oneTableGlue struct {
	table   *glueEntry
	refusal string
}

func (g *oneTableGlue) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var input struct{ TableInput *glueEntry }
	_ = json.NewDecoder(r.Body).Decode(&input)
	switch {
	case g.refusal != "":
		http.Error(w, `{"__type": "`+g.refusal+`"}`, http.StatusBadRequest)
	case input.TableInput != nil:
		g.table = input.TableInput
		g.table.DatabaseName = "shop"
		g.table.VersionID = "1"
		_, _ = io.WriteString(w, "{}")
	case r.Header.Get("X-Amz-Target") != "AWSGlue.GetTable":
		_, _ = io.WriteString(w, `{"Database": {"Name": "shop"}}`)
	case g.table == nil:
		http.Error(w, `{"__type": "EntityNotFoundException"}`, http.StatusBadRequest)
	default:
		_ = json.NewEncoder(w).Encode(map[string]any{"Table": g.table})
	}
}

func TestGlue(t *testing.T) {
	testenv.Isolate()
	glue := &oneTableGlue{}
	server := httptest.NewServer(glue)
	defer server.Close()
	t.Setenv("AWS_ENDPOINT_URL", testenv.StartS3(t, nil))
	t.Setenv("AWS_ENDPOINT_URL_GLUE", server.URL)
	archive, err := store.Open(t.Context(), "s3://"+testenv.Bucket)
	require.NoError(t, err)
	w, err := Open(t.Context(), archive, "shop", Options{Catalog: "glue"})
	require.NoError(t, err)
	open := func() (*Table, error) {
		return w.Table(t.Context(), &manifests.Catalog{}, History, parquet.EventsTable)
	}

	table, err := open()
	require.NoError(t, err)
	for _, stale := range []string{"a gap", ""} {
		_, err = table.Commit(t.Context(), Commit{Properties: map[string]string{StaleProperty: stale}})
		require.NoError(t, err)
		if got := glue.table.Parameters; got[StaleProperty] != stale || got[ownerProperty] == "" {
			t.Errorf("with the reason %q, Glue has %v", stale, got)
		}
	}

	glue.table.Parameters = map[string]string{"classification": "csv"}
	if _, err := open(); err == nil || !strings.Contains(err.Error(), "--namespace") {
		t.Errorf("someone else's Hive table: %v", err)
	}
	glue.refusal = "AccessDeniedException"
	if _, err := open(); err == nil || !strings.Contains(err.Error(), "Lake Formation") {
		t.Errorf("no access: %v", err)
	}
}
