package store

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"golang.org/x/sync/errgroup"

	"github.com/waltrail/waltrail/internal/connect/awsconfig"
)

// keyVersions is all that a versioned bucket has under a key.
type keyVersions struct {
	objects, markers []*string
	deleted          bool
}

// Forget implements Store.
func (s *S3) Forget(ctx context.Context, folder string, unwanted func(key string) bool) error {
	keys := map[string]*keyVersions{}
	of := func(key *string) *keyVersions {
		keys[*key] = cmp.Or(keys[*key], &keyVersions{})
		return keys[*key]
	}
	pages := s3.NewListObjectVersionsPaginator(
		s.client,
		&s3.ListObjectVersionsInput{Bucket: &s.bucket, Prefix: aws.String(s.prefix + folder)},
	)
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		// A store that cannot list versions keeps none.
		if awsconfig.ErrorCode(err) == "NotImplemented" {
			return nil
		} else if err != nil {
			return s.explain("list the versions of", folder, err)
		}
		for _, version := range page.Versions {
			of(version.Key).objects = append(of(version.Key).objects, version.VersionId)
		}
		for _, marker := range page.DeleteMarkers {
			v := of(marker.Key)
			v.markers = append(v.markers, marker.VersionId)
			v.deleted = v.deleted || aws.ToBool(marker.IsLatest)
		}
		// The page's last key may go on, and the next page starts from its version.
		if err := s.forgetKeys(
			ctx,
			keys,
			aws.ToString(page.NextKeyMarker),
			pages.HasMorePages(),
			unwanted,
		); err != nil {
			return err
		}
	}
	return nil
}

func (s *S3) forgetKeys(
	ctx context.Context,
	keys map[string]*keyVersions,
	last string,
	more bool,
	unwanted func(string) bool,
) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for full, versions := range keys {
		if more && full == last {
			continue
		}
		delete(keys, full)
		key := strings.TrimPrefix(full, s.prefix)
		if !versions.deleted || !unwanted(key) {
			continue
		}
		group.Go(func() error {
			// Without its marker, a version would be the object again.
			for _, id := range slices.Concat(versions.objects, versions.markers) {
				_, err := s.client.DeleteObject(
					ctx,
					&s3.DeleteObjectInput{Bucket: &s.bucket, Key: &full, VersionId: id},
				)
				if err = s.explain("delete a version of", key, err); err != nil && !s.lacksVersion(ctx, full, *id) {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// lacksVersion tells whether another writer has just deleted it, for which stores have no common answer.
func (s *S3) lacksVersion(ctx context.Context, key, id string) bool {
	page, err := s.client.ListObjectVersions(ctx, &s3.ListObjectVersionsInput{Bucket: &s.bucket, Prefix: &key})
	return err == nil && !aws.ToBool(page.IsTruncated) &&
		!slices.ContainsFunc(
			page.Versions,
			func(v types.ObjectVersion) bool { return aws.ToString(v.VersionId) == id },
		) &&
		!slices.ContainsFunc(
			page.DeleteMarkers,
			func(m types.DeleteMarkerEntry) bool { return aws.ToString(m.VersionId) == id },
		)
}
