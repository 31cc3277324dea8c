package testenv

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
)

// StartGlue starts moto behind a proxy that refuses an update of an outdated table version.
// Glue does that, and moto does not.
func StartGlue(t testing.TB, intercept Interceptor) string {
	t.Helper()
	moto, err := url.Parse(StartMoto(t))
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(moto)
	var lock sync.Mutex
	return startHTTP(t, intercept, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		// A request goes through even if its client is killed meanwhile.
		send := func(w http.ResponseWriter, target string, body []byte) {
			request := httptest.NewRequestWithContext(t.Context(), r.Method, r.URL.String(), bytes.NewReader(body))
			request.Header = r.Header.Clone()
			request.Header.Set("X-Amz-Target", target)
			proxy.ServeHTTP(w, request)
		}
		lock.Lock()
		defer lock.Unlock()
		var update struct {
			DatabaseName, VersionID string
			TableInput              struct{ Name string }
		}
		if json.Unmarshal(body, &update) == nil && update.VersionID != "" {
			var stored struct{ Table struct{ VersionID string } }
			reply := httptest.NewRecorder()
			send(reply, "AWSGlue.GetTable",
				fmt.Appendf(nil, `{"DatabaseName": %q, "Name": %q}`, update.DatabaseName, update.TableInput.Name))
			if json.Unmarshal(reply.Body.Bytes(), &stored) != nil || stored.Table.VersionID != update.VersionID {
				http.Error(w, `{"__type": "ConcurrentModificationException"}`, http.StatusBadRequest)
				return
			}
		}
		send(w, r.Header.Get("X-Amz-Target"), body)
	}))
}

// restServer is the part of Iceberg's REST protocol that a writer uses, for tables in a directory.
type restServer struct {
	lock       sync.Mutex
	namespaces map[string]bool
	tables     map[string]*restTable
	versions   int
}

type restTable struct {
	Location string         `json:"metadata-location"`
	Metadata table.Metadata `json:"metadata"`
}

// StartREST starts a stand-in for an Iceberg REST catalog, which wants this bearer token.
func StartREST(t testing.TB, token string, intercept Interceptor) string {
	c := &restServer{namespaces: map[string]bool{}, tables: map[string]*restTable{}}
	return startHTTP(t, intercept, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.lock.Lock()
		defer c.lock.Unlock()
		status := http.StatusUnauthorized
		reply := restError("NotAuthorizedException", nil)
		if r.Header.Get("Authorization") == "Bearer "+token {
			status, reply = c.serve(r)
		}
		w.WriteHeader(status)
		_, _ = w.Write(reply)
	}))
}

func restError(kind string, cause error) []byte {
	return fmt.Appendf(nil, `{"error": {"type": %q, "message": %q}}`, kind, fmt.Sprint(kind, cause))
}

func (c *restServer) serve(r *http.Request) (status int, reply []byte) {
	var body struct {
		Namespace      []string
		Name, Location string
		Schema         *iceberg.Schema
		Properties     iceberg.Properties
		Requirements   table.Requirements
		Updates        table.Updates
	}
	if r.Method == http.MethodPost {
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
			return http.StatusBadRequest, restError("BadRequestException", err)
		}
	}
	path := strings.TrimPrefix(r.URL.Path, "/v1/namespaces/")
	namespace, _, _ := strings.Cut(path, "/")
	switch stored := c.tables[path]; {
	case r.URL.Path == "/v1/config":
		return http.StatusOK, []byte(`{"defaults": {}, "overrides": {}}`)
	case r.URL.Path == "/v1/namespaces":
		c.namespaces[body.Namespace[0]] = true
		return http.StatusOK, []byte("{}")
	case !c.namespaces[namespace]:
		return http.StatusNotFound, restError("NoSuchNamespaceException", nil)
	case path == namespace:
		return http.StatusOK, []byte(`{"properties": {}}`)
	case body.Schema != nil && c.tables[path+"/"+body.Name] != nil:
		return http.StatusConflict, restError("AlreadyExistsException", nil)
	case body.Schema != nil:
		metadata, err := table.NewMetadata(body.Schema, nil, table.UnsortedSortOrder, body.Location, body.Properties)
		return c.store(path+"/"+body.Name, metadata, err)
	case stored == nil:
		return http.StatusNotFound, restError("NoSuchTableException", nil)
	case r.Method == http.MethodDelete:
		delete(c.tables, path)
		return http.StatusNoContent, nil
	case r.Method == http.MethodPost:
		for _, requirement := range body.Requirements {
			if err := requirement.Validate(stored.Metadata); err != nil {
				return http.StatusConflict, restError("CommitFailedException", err)
			}
		}
		metadata, err := table.UpdateTableMetadata(stored.Metadata, body.Updates, stored.Location)
		return c.store(path, metadata, err)
	}
	reply, _ = json.Marshal(c.tables[path])
	return http.StatusOK, reply
}

func (c *restServer) store(path string, metadata table.Metadata, err error) (status int, reply []byte) {
	if err != nil {
		return http.StatusBadRequest, restError("BadRequestException", err)
	}
	c.versions++
	stored := &restTable{
		metadata.Location() + "/metadata/" + strconv.Itoa(c.versions) + "-rest.metadata.json",
		metadata,
	}
	file := strings.TrimPrefix(stored.Location, "file://")
	content, err := json.Marshal(metadata)
	if err != nil || os.MkdirAll(filepath.Dir(file), 0o700) != nil || os.WriteFile(file, content, 0o600) != nil {
		return http.StatusInternalServerError, restError("InternalServerError", err)
	}
	c.tables[path] = stored
	reply, _ = json.Marshal(stored)
	return http.StatusOK, reply
}
