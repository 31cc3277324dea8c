package awsconfig

import (
	"fmt"
	"io"
	"testing"

	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/require"
)

func TestKMSKey(t *testing.T) {
	const keyARN = "arn:aws:kms:eu-west-1:123456789012:key/abc"
	for reference, want := range map[string]string{"kms:alias/a": "alias/a", "KMS://abc": "abc", keyARN: keyARN} {
		key, inKMS := KMSKey(reference)
		require.True(t, inKMS, reference)
		require.Equal(t, want, key)
	}
	for _, reference := range []string{"", "kms", "keys/kms:1", `C:\key`} {
		_, inKMS := KMSKey(reference)
		require.False(t, inKMS, reference)
	}
}

func TestErrorCode(t *testing.T) {
	require.Equal(t, "SlowDown", ErrorCode(fmt.Errorf("put: %w", &smithy.GenericAPIError{Code: "SlowDown"})))
	require.Empty(t, ErrorCode(io.EOF))
}
