package store

import (
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/waltrail/waltrail/internal/problem"
)

// A tier is a group of tables whose files have a prefix and a KMS key to themselves, so that access to them can be
// granted separately. Its files are under, for example, history/tier-secret/.

var (
	tierName = regexp.MustCompile(`^[a-z][a-z0-9-]{0,23}$`)
	tierKey  = regexp.MustCompile(`^[a-z]+/tier-([a-z0-9-]+)/`)
)

// CheckTier refuses a tier name that cannot be part of a key.
func CheckTier(tier string) error {
	if !tierName.MatchString(tier) {
		const fix = "use at most 24 letters, digits and hyphens, starting with a letter"
		return problem.Newf(fix, "%.40q cannot name a tier", tier)
	}
	return nil
}

// TierFolder returns the folder of a tier's files within history/ or warehouse/, or "" for no tier.
// The other folders there are named after table ids and schemas, none of which is spelt like it.
func TierFolder(tier string) string {
	if tier == "" {
		return ""
	}
	return "tier-" + tier + "/"
}

// TierOf returns the tier that a key lies in, or "".
func TierOf(key string) string {
	if match := tierKey.FindStringSubmatch(key); match != nil {
		return match[1]
	}
	return ""
}

// EncryptTiers names the KMS key of each tier's new files. Others get the bucket's default.
func (s *S3) EncryptTiers(keys map[string]string) { s.tierKeys = keys }

// encryptionOf returns the encryption for a new object, by its key in the bucket. Zero values mean the default.
func (s *S3) encryptionOf(key string) (types.ServerSideEncryption, *string) {
	if id := s.tierKeys[TierOf(strings.TrimPrefix(key, s.prefix))]; id != "" {
		return types.ServerSideEncryptionAwsKms, &id
	}
	return "", nil
}
