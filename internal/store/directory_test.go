//go:build integration

package store_test

import "testing"

func TestADirectoryKeepsTheContract(t *testing.T) { testContract(t, newDirectory) }
