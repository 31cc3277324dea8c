package store

func SetPartSize(s Store, size int64) {
	if bucket, ok := s.(*S3); ok {
		bucket.partSize = size
	}
}
