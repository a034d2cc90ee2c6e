//go:build wide

package plan

import "testing"

func TestManyGeneratedQueries(t *testing.T) { checkWorlds(t, 1000, 600) }
