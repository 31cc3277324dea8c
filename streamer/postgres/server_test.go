package postgres

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

func TestARefusedIAMTokenIsForgotten(t *testing.T) {
	s := &server{askLogin: func(context.Context, string, string) (string, string, error) { return "", "", nil }}
	s.login.Store(&login{})
	err := s.explain(&pgconn.PgError{Code: "28000", Message: `PAM authentication failed for user "ann"`})
	if s.login.Load() != nil || !strings.Contains(err.Error(), "rds_iam") {
		t.Fatal(err)
	}
}
