package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/waltrail/waltrail/internal/connect/awsconfig"
	"github.com/waltrail/waltrail/internal/problem"
)

const (
	defaultPartSize = 64 << 20
	// uploadTimeout ends a request that stalls while its body is being sent.
	uploadTimeout = 10 * time.Minute
)

// S3 is a prefix of a bucket, on Amazon S3 or at the endpoint that AWS_ENDPOINT_URL names.
type S3 struct {
	client   *s3.Client
	bucket   string
	prefix   string
	partSize int64
	// lockPeriod is zero if nothing is locked.
	lockPeriod time.Duration
	lockMode   types.ObjectLockMode
	tierKeys   map[string]string
}

func openS3(ctx context.Context, path string) (Store, error) {
	bucket, prefix, _ := strings.Cut(path, "/")
	if bucket == "" {
		return nil, problem.Newf("write it as s3://bucket/prefix", "the archive's address names no bucket")
	}
	if strings.HasSuffix(bucket, "--x-s3") {
		return nil, problem.Newf(
			"use a general purpose bucket",
			"%q is a directory bucket, which does not list its keys in order",
			bucket,
		)
	}
	if prefix = strings.Trim(prefix, "/"); prefix != "" {
		prefix += "/"
	}
	config, err := awsconfig.Load(ctx)
	if err != nil {
		return nil, err
	}
	client := s3.NewFromConfig(config, func(o *s3.Options) {
		// Other stores rarely have a DNS name per bucket.
		o.UsePathStyle = o.BaseEndpoint != nil
		o.DisableLogOutputChecksumValidationSkipped = true
		o.Retryer = retry.AddWithErrorCodes(o.Retryer, "ConditionalRequestConflict")
	})
	return &S3{client: client, bucket: bucket, prefix: prefix, partSize: defaultPartSize}, nil
}

// Access is what another program needs to read the same bucket.
type Access struct {
	Credentials aws.Credentials
	Region      string
	// Endpoint is empty for Amazon S3.
	Endpoint string
}

// Bucket implements Store.
func (s *S3) Bucket() (Bucket, bool) { return s, true }

// Access resolves the credentials in use.
func (s *S3) Access(ctx context.Context) (Access, error) {
	options := s.client.Options()
	credentials, err := options.Credentials.Retrieve(ctx)
	if err != nil {
		return Access{}, problem.Temporary("check the AWS credentials", err)
	}
	return Access{Credentials: credentials, Region: options.Region, Endpoint: aws.ToString(options.BaseEndpoint)}, nil
}

// Lock puts each manifest and seal that is created from now on under Object Lock.
func (s *S3) Lock(period time.Duration, compliance bool) {
	s.lockPeriod = period
	s.lockMode = types.ObjectLockModeGovernance
	if compliance {
		s.lockMode = types.ObjectLockModeCompliance
	}
}

func (s *S3) lockOf(key string) (types.ObjectLockMode, *time.Time) {
	if s.lockPeriod == 0 ||
		!strings.HasPrefix(key, s.prefix+Manifests.Folder) && !strings.HasPrefix(key, s.prefix+Seals.Folder) {
		return "", nil
	}
	return s.lockMode, aws.Time(time.Now().Add(s.lockPeriod))
}

// Location implements Store.
func (s *S3) Location(key string) string { return "s3://" + s.bucket + "/" + s.prefix + key }

// Create implements Store.
func (s *S3) Create(ctx context.Context, key string, body Body, metadata map[string]string) error {
	if body.Size() > s.partSize {
		return s.explain("write", key, s.createInParts(ctx, s.prefix+key, body, metadata))
	}
	ctx, cancel := context.WithTimeout(ctx, uploadTimeout)
	defer cancel()
	input := &s3.PutObjectInput{
		Bucket: &s.bucket, Key: aws.String(s.prefix + key), IfNoneMatch: aws.String("*"), Metadata: metadata,
		Body: io.NewSectionReader(body, 0, body.Size()), ContentLength: aws.Int64(body.Size()),
	}
	input.ServerSideEncryption, input.SSEKMSKeyId = s.encryptionOf(*input.Key)
	// S3 takes a locked object only with a checksum.
	if input.ObjectLockMode, input.ObjectLockRetainUntilDate = s.lockOf(*input.Key); input.ObjectLockMode != "" {
		input.ChecksumAlgorithm = types.ChecksumAlgorithmCrc32
	}
	_, err := s.client.PutObject(ctx, input)
	return s.explain("write", key, err)
}

func (s *S3) createInParts(ctx context.Context, key string, body Body, metadata map[string]string) error {
	// S3 wants each part's checksum announced at the start.
	var checksum types.ChecksumAlgorithm
	mode, until := s.lockOf(key)
	if mode != "" || s.client.Options().RequestChecksumCalculation != aws.RequestChecksumCalculationWhenRequired {
		checksum = types.ChecksumAlgorithmCrc32
	}
	encryption, kmsKey := s.encryptionOf(key)
	upload, err := s.client.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{
		Bucket:                    &s.bucket,
		Key:                       &key,
		Metadata:                  metadata,
		ChecksumAlgorithm:         checksum,
		ObjectLockMode:            mode,
		ObjectLockRetainUntilDate: until,
		ServerSideEncryption:      encryption,
		SSEKMSKeyId:               kmsKey,
	})
	if err != nil {
		return err
	}
	if err = s.sendParts(ctx, key, upload.UploadId, body, checksum); err == nil {
		return nil
	}
	cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	_, _ = s.client.AbortMultipartUpload(
		cleanup,
		&s3.AbortMultipartUploadInput{Bucket: &s.bucket, Key: &key, UploadId: upload.UploadId},
	)
	// A retried completion finds its upload gone when the first attempt went through.
	if awsconfig.ErrorCode(err) == "NoSuchUpload" {
		if exists, _ := s.Exists(ctx, strings.TrimPrefix(key, s.prefix)); exists {
			return ErrExists
		}
	}
	return err
}

func (s *S3) sendParts(
	ctx context.Context,
	key string,
	upload *string,
	body Body,
	checksum types.ChecksumAlgorithm,
) error {
	var parts []types.CompletedPart
	for offset := int64(0); offset < body.Size(); offset += s.partSize {
		number := aws.Int32(int32(len(parts) + 1))
		size := min(s.partSize, body.Size()-offset)
		partCtx, cancel := context.WithTimeout(ctx, uploadTimeout)
		part, err := s.client.UploadPart(partCtx, &s3.UploadPartInput{
			Bucket: &s.bucket, Key: &key, UploadId: upload, PartNumber: number, ChecksumAlgorithm: checksum,
			Body: io.NewSectionReader(body, offset, size), ContentLength: &size,
		})
		cancel()
		if err != nil {
			return err
		}
		parts = append(
			parts,
			types.CompletedPart{PartNumber: number, ETag: part.ETag, ChecksumCRC32: part.ChecksumCRC32},
		)
	}
	_, err := s.client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
		Bucket: &s.bucket, Key: &key, UploadId: upload, IfNoneMatch: aws.String("*"),
		MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
	})
	return err
}

// Get implements Store.
func (s *S3) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	object, err := s.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &s.bucket, Key: aws.String(s.prefix + key)})
	if err != nil {
		return nil, s.explain("read", key, err)
	}
	return object.Body, nil
}

// ReadAt implements Store.
func (s *S3) ReadAt(ctx context.Context, key string, into []byte, offset int64) error {
	object, err := s.client.GetObject(ctx, &s3.GetObjectInput{
		Bucket: &s.bucket,
		Key:    aws.String(s.prefix + key),
		Range:  aws.String(fmt.Sprintf("bytes=%d-%d", offset, offset+int64(len(into))-1)),
	})
	if err == nil {
		defer object.Body.Close()
		_, err = io.ReadFull(object.Body, into)
	}
	return s.explain("read", key, err)
}

// Exists implements Store.
func (s *S3) Exists(ctx context.Context, key string) (bool, error) {
	_, err := s.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &s.bucket, Key: aws.String(s.prefix + key)})
	if err = s.explain("read", key, err); errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// List implements Store.
func (s *S3) List(ctx context.Context, folder, after string) ([]Object, error) {
	input := &s3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: aws.String(s.prefix + folder)}
	if after != "" {
		input.StartAfter = aws.String(s.prefix + after)
	}
	var page []Object
	// S3 may answer with fewer keys than it has, even none.
	for pages := s3.NewListObjectsV2Paginator(s.client, input); pages.HasMorePages() && len(page) < PageSize; {
		listing, err := pages.NextPage(ctx)
		if err != nil {
			return nil, s.explain("list", folder, err)
		}
		for _, object := range listing.Contents {
			// Consoles make empty objects that stand for folders.
			if key := aws.ToString(object.Key); !strings.HasSuffix(key, "/") {
				page = append(page, Object{Key: strings.TrimPrefix(key, s.prefix), Size: aws.ToInt64(object.Size)})
			}
		}
	}
	return page[:min(len(page), PageSize)], nil
}

// Delete implements Store.
func (s *S3) Delete(ctx context.Context, key string) error {
	_, err := s.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &s.bucket, Key: aws.String(s.prefix + key)})
	if err = s.explain("delete", key, err); errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}
