package parquet

import (
	"bytes"

	pq "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/waltrail/waltrail/internal/store"
)

// DeletePathField is Iceberg's id for the column that names a data file.
const DeletePathField = 2147483546

var deletesSchema = newSchema("deletes", []namedNode{
	{pq.FieldID(dictionary(pq.String()), DeletePathField), "file_path"},
	{pq.FieldID(pq.Int(64), DeletePathField-1), "pos"},
})

// EncodeDeletes returns an Iceberg position delete file for the sorted positions in one data file.
func EncodeDeletes(path string, positions []int64) ([]byte, error) {
	var file bytes.Buffer
	w := newFileWriter(deletesSchema, fastEncoder, maxPageSize)
	for _, position := range positions {
		w.name(0, path)
		w.number(1, position)
		if err := w.endRow(); err != nil {
			return nil, err
		}
	}
	err := w.finish(&file, format.KeyValue{Key: rowsKey, Value: "{}"})
	return file.Bytes(), err
}

// DecodeDeletes reverses EncodeDeletes. Errors name the file by key.
func DecodeDeletes(key string, content []byte) (positions []int64, err error) {
	damaged := func(err error) error { return store.Damaged(key, err) }
	file, _, err := openFile(bytes.NewReader(content), rowsKey)
	if err != nil {
		return nil, damaged(err)
	}
	err = scan(file, func(r record) error {
		positions = append(positions, r.value(1).Int64())
		return nil
	}, func() error { return nil }, damaged)
	return positions, err
}
