package blobs

import (
	"bytes"
	"crypto/sha256"
	"io"
	"testing"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
)

func TestATransferResumesAndIsVerified(t *testing.T) {
	store, err := Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	data := bytes.Repeat([]byte("0123456789"), 1000)
	id := core.BlobID(sha256.Sum256(data))
	receive := func(content []byte, wantOffset int64) error {
		return store.Receive(id, int64(len(data)), func(offset int64) (io.Reader, error) {
			if offset != wantOffset {
				t.Errorf("asked from %d, want %d", offset, wantOffset)
			}
			return bytes.NewReader(content[offset:]), nil
		})
	}
	if receive(make([]byte, len(data)), 0) == nil || store.Has(id) {
		t.Fatal("took the wrong bytes")
	}
	if receive(data[:4000], 0) == nil || store.Has(id) {
		t.Fatal("took a part for the whole")
	}
	if err := receive(data, 4000); err != nil {
		t.Fatal(err)
	}
	if got, err := store.Get(id); err != nil || !bytes.Equal(got, data) {
		t.Fatalf("got %d bytes, %v", len(got), err)
	}
	for _, used := range []bool{true, false} {
		if err := store.Sweep(-1, func(core.BlobID) bool { return used }); err != nil || store.Has(id) != used {
			t.Errorf("in use: %v; kept: %v; %v", used, store.Has(id), err)
		}
	}
}
