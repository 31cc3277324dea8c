package store

import (
	"context"
	"io"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/waltrail/waltrail/internal/connect/awsconfig"
)

// Create implements Store. The header If-None-Match makes S3 refuse a key that is taken.
func (s *S3) Create(ctx context.Context, key string, body Body, metadata map[string]string) error {
	var err error
	if body.Size() > s.partSize {
		err = s.createInParts(ctx, s.prefix+key, body, metadata)
	} else {
		err = s.createWhole(ctx, s.prefix+key, body, metadata)
	}
	return s.explain("write", key, err)
}

func (s *S3) createWhole(ctx context.Context, fullKey string, body Body, metadata map[string]string) error {
	ctx, cancel := context.WithTimeout(ctx, uploadTimeout)
	defer cancel()

	input := &s3.PutObjectInput{
		Bucket:        &s.bucket,
		Key:           &fullKey,
		IfNoneMatch:   aws.String("*"),
		Metadata:      metadata,
		Body:          io.NewSectionReader(body, 0, body.Size()),
		ContentLength: aws.Int64(body.Size()),
	}
	input.ServerSideEncryption, input.SSEKMSKeyId = s.encryptionOf(fullKey)
	input.ObjectLockMode, input.ObjectLockRetainUntilDate = s.lockOf(fullKey)
	// S3 takes a locked object only with a checksum.
	if input.ObjectLockMode != "" {
		input.ChecksumAlgorithm = types.ChecksumAlgorithmCrc32
	}
	_, err := s.client.PutObject(ctx, input)
	return err
}

// multipartUpload is an upload that has been started.
type multipartUpload struct {
	fullKey  string
	id       *string
	checksum types.ChecksumAlgorithm
}

func (s *S3) createInParts(ctx context.Context, fullKey string, body Body, metadata map[string]string) error {
	upload, err := s.startUpload(ctx, fullKey, metadata)
	if err != nil {
		return err
	}
	err = s.sendAndComplete(ctx, upload, body)
	if err == nil {
		return nil
	}

	s.abortUpload(ctx, upload)
	// A retried completion finds its upload gone when the first attempt went through.
	if awsconfig.ErrorCode(err) == "NoSuchUpload" {
		if exists, _ := s.Exists(ctx, strings.TrimPrefix(fullKey, s.prefix)); exists {
			return ErrExists
		}
	}
	return err
}

func (s *S3) startUpload(ctx context.Context, fullKey string, metadata map[string]string) (multipartUpload, error) {
	input := &s3.CreateMultipartUploadInput{Bucket: &s.bucket, Key: &fullKey, Metadata: metadata}
	input.ServerSideEncryption, input.SSEKMSKeyId = s.encryptionOf(fullKey)
	input.ObjectLockMode, input.ObjectLockRetainUntilDate = s.lockOf(fullKey)
	// If the parts will have checksums, S3 must be told at the start.
	alwaysChecksums := s.client.Options().RequestChecksumCalculation != aws.RequestChecksumCalculationWhenRequired
	if alwaysChecksums || input.ObjectLockMode != "" {
		input.ChecksumAlgorithm = types.ChecksumAlgorithmCrc32
	}

	started, err := s.client.CreateMultipartUpload(ctx, input)
	if err != nil {
		return multipartUpload{}, err
	}
	return multipartUpload{fullKey: fullKey, id: started.UploadId, checksum: input.ChecksumAlgorithm}, nil
}

func (s *S3) sendAndComplete(ctx context.Context, upload multipartUpload, body Body) error {
	var parts []types.CompletedPart
	for offset := int64(0); offset < body.Size(); offset += s.partSize {
		content := io.NewSectionReader(body, offset, min(s.partSize, body.Size()-offset))
		part, err := s.sendPart(ctx, upload, int32(len(parts)+1), content)
		if err != nil {
			return err
		}
		parts = append(parts, part)
	}

	_, err := s.client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
		Bucket:          &s.bucket,
		Key:             &upload.fullKey,
		UploadId:        upload.id,
		IfNoneMatch:     aws.String("*"),
		MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
	})
	return err
}

func (s *S3) sendPart(
	ctx context.Context,
	upload multipartUpload,
	number int32,
	content *io.SectionReader,
) (types.CompletedPart, error) {
	ctx, cancel := context.WithTimeout(ctx, uploadTimeout)
	defer cancel()
	sent, err := s.client.UploadPart(ctx, &s3.UploadPartInput{
		Bucket:            &s.bucket,
		Key:               &upload.fullKey,
		UploadId:          upload.id,
		PartNumber:        &number,
		ChecksumAlgorithm: upload.checksum,
		Body:              content,
		ContentLength:     aws.Int64(content.Size()),
	})
	if err != nil {
		return types.CompletedPart{}, err
	}
	return types.CompletedPart{PartNumber: &number, ETag: sent.ETag, ChecksumCRC32: sent.ChecksumCRC32}, nil
}

// abortUpload tries to free the parts of a failed upload, even if ctx has been cancelled.
func (s *S3) abortUpload(ctx context.Context, upload multipartUpload) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
	defer cancel()
	input := &s3.AbortMultipartUploadInput{Bucket: &s.bucket, Key: &upload.fullKey, UploadId: upload.id}
	_, _ = s.client.AbortMultipartUpload(ctx, input)
}
