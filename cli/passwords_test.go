package cli

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPasswordsAreHidden(t *testing.T) {
	for text, want := range map[string]string{
		`unknown command "postgres://ann:s3cret@db/shop"`: `unknown command "postgres://ann:xxxxx@db/shop"`,
		`open /home/postgres:/ann:1234@db/shop: no file`:  `open /home/postgres:/ann:xxxxx@db/shop: no file`,
		`"redis://:p@s/s\"w@db:6379" is no time`:          `"redis://:xxxxx@db:6379" is no time`,
		`"mysql://ann:7cutof" is no time`:                 `"mysql://ann:xxxxx" is no time`,
		`"postgres://db/shop?password=s3cret&user=ann"`:   `"postgres://db/shop?password=xxxxx&user=ann"`,
		`"host=db PASSWORD='two words' user=ann"`:         `"host=db PASSWORD=xxxxx user=ann"`,
	} {
		require.Equal(t, want, string(hidePasswords([]byte(text))))
	}

	for _, text := range []string{
		`dial http://127.0.0.1:9000: refused; see http://[::1]:9000/a`,
		`{"endpoint":"http://localhost:9000","owner":"ann@example.com"}`,
		`write it as postgres://user:password@host:5432/database`,
		`give it, such as --source postgres://user@localhost:5432/shop`,
	} {
		require.Equal(t, text, string(hidePasswords([]byte(text))))
	}
}
