// Package gzjson packs a value as base64 of gzipped JSON, so that a large one fits where only a short text does, such
// as in a Parquet file's footer. It consists of Encode and Decode.
package gzjson

import (
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"io"
	"strings"
	"sync"
)

// maxSize limits the unpacked JSON, so that damaged input cannot fill memory.
const maxSize = 512 << 20

// writers are reused because each takes about a megabyte, and every batch needs one.
var writers = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// Encode returns the base64 of the gzipped JSON of value.
func Encode[T any](value T) (string, error) {
	var text strings.Builder
	encoded := base64.NewEncoder(base64.StdEncoding, &text)
	zipped := writers.Get().(*gzip.Writer)
	defer writers.Put(zipped)
	zipped.Reset(encoded)

	if err := json.NewEncoder(zipped).Encode(value); err != nil {
		return "", err
	}
	if err := zipped.Close(); err != nil {
		return "", err
	}
	if err := encoded.Close(); err != nil {
		return "", err
	}
	return text.String(), nil
}

// Decode unpacks what Encode made.
func Decode[T any](text string, into *T) error {
	zipped, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(text)))
	if err != nil {
		return err
	}
	plain, err := io.ReadAll(io.LimitReader(zipped, maxSize))
	if err != nil {
		return err
	}
	return json.Unmarshal(plain, into)
}
