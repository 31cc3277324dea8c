//go:build integration

package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/avro/ocf"

	"github.com/waltrail/waltrail/internal/testenv"
	"github.com/waltrail/waltrail/tables/viewsql"
)

var packed = regexp.MustCompile(`H4sI[A-Za-z0-9+/]+=*`)

// decodeAll returns every file under a folder as text: its bytes, what is packed in it, and its Parquet or Avro rows.
func decodeAll(t *testing.T, folder string) string {
	var text, sql strings.Builder
	require.NoError(t, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		fmt.Fprintf(&text, "\n== %s\n%s", path, content)
		for _, part := range packed.FindAll(content, -1) {
			text.Write(unpack(part))
		}
		if bytes.HasPrefix(content, []byte("PAR1")) {
			fmt.Fprintf(&sql, "SELECT '== ' || %s; FROM read_parquet(%[1]s);\n", viewsql.Literal(path))
		} else if bytes.HasPrefix(content, []byte("Obj\x01")) {
			text.WriteString(decodeAvro(t, content))
		}
		return err
	}))
	return text.String() + "\n" + testenv.DuckDB(t, sql.String()+"SELECT 1")
}

func unpack(part []byte) []byte {
	reader, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(part)))
	if err != nil {
		return nil
	}
	// In a footer, the bytes that follow may look like more base64.
	content, _ := io.ReadAll(reader)
	return content
}

func decodeAvro(t *testing.T, content []byte) (text string) {
	reader, err := ocf.NewReader(bytes.NewReader(content))
	for err == nil {
		var record any
		if err = reader.Decode(&record); err == nil {
			text += fmt.Sprintf("%s\n", record)
		}
	}
	equal(t, "the end of an Avro file", errors.Is(err, io.EOF), true)
	return text
}

// findCanary returns the name of a file that has a value, as it is or in hex or base64, or "".
func findCanary(decoded, canary string) string {
	forms := []string{canary, fmt.Sprintf("%x", canary), fmt.Sprintf("%X", canary)}
	for shift := range 3 {
		encoded := base64.RawStdEncoding.EncodeToString([]byte("??"[:shift] + canary))
		forms = append(forms, encoded[4*min(shift, 1):len(encoded)-2])
	}
	for _, form := range forms {
		if at := strings.Index(decoded, form); at >= 0 {
			name, _, _ := strings.Cut(decoded[max(0, strings.LastIndex(decoded[:at], "\n== ")):], "\x00")
			return fmt.Sprintf("%.200q near %q", name, decoded[max(0, at-80):min(len(decoded), at+80)])
		}
	}
	return ""
}

// checkCanaries demands that nothing under a folder, or in the logs, has a value that starts with GONE. One with KEPT must be there.
func checkCanaries(t *testing.T, folder string, logs ...string) {
	t.Helper()
	decoded := decodeAll(t, folder)
	equal(t, "where a canary is", findCanary(decoded+"\n== the logs\n"+strings.Join(logs, "\n"), "GONE-canary"), "")
	equal(t, "the other values are found", findCanary(decoded, "KEPT-canary") != "", true)
}

// configure writes the site's configuration file.
func (s *site) configure(yaml string) {
	path := filepath.Join(s.home, "waltrail.yaml")
	require.NoError(s.t, os.WriteFile(path, []byte(strings.ReplaceAll(yaml, "\t", "  ")), 0o600))
	s.env = append(s.env, "WALTRAIL_CONFIG="+path, "WALTRAIL_MASK_KEY="+maskKey)
}

const maskKey = "a mask key of some length"

func (s *site) newKeyFile(name string) string {
	path := filepath.Join(s.home, name)
	require.NoError(s.t, os.WriteFile(path, []byte("the encryption key in "+name+"\r\n"), 0o600))
	return path
}
