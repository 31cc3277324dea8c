// Package gzjson embeds large documents in small ones, as base64 of gzipped JSON.
package gzjson

import (
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"sync"
)

// maxSize stops a damaged document from filling memory.
const maxSize = 512 << 20

// A gzip writer holds about a megabyte, and every batch needs one.
var writers = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// Encode packs value.
func Encode[T any](value T) (string, error) {
	var text strings.Builder
	encoded := base64.NewEncoder(base64.StdEncoding, &text)
	zipped := writers.Get().(*gzip.Writer)
	defer writers.Put(zipped)
	zipped.Reset(encoded)
	err := errors.Join(json.NewEncoder(zipped).Encode(value), zipped.Close(), encoded.Close())
	return text.String(), err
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
