package store

// SetPartSize lowers the size above which a store on S3 uploads in parts. It does nothing to other stores.
func SetPartSize(s Store, size int64) {
	if bucket, ok := s.(*S3); ok {
		bucket.partSize = size
	}
}
