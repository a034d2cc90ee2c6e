//go:build wide

package journal

import (
	"bytes"
	"math/rand/v2"
	"os"
	"testing"
)

func TestLargeValuesReadBackAndGiveTheirSpaceBack(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 1))
	noise := make([]byte, 8*partSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	disk := open(t, dir)
	must(t, disk.Write(Batch{{"k", noise}}))
	old := disk.Cursor("k", "")
	for i := range 120 { // enough for a compaction
		value := noise[i:][:max(0, random.IntN(7)*partSize+random.IntN(3)-1)]
		must(t, disk.Write(Batch{{"k", value}}))
		if got, _ := disk.Get("k"); !bytes.Equal(got, value) {
			t.Fatalf("%d bytes read back as %d", len(value), len(got))
		}
	}
	if _, got, _ := old.Next(); !bytes.Equal(got, noise) {
		t.Errorf("a cursor's value changed, to %d bytes", len(got))
	}
	old.Close()

	const written = 400 << 20
	for range written / (4 * partSize) {
		must(t, disk.Write(Batch{{"k", noise[:4*partSize]}}))
	}
	must(t, disk.Close())
	disk = open(t, dir)
	must(t, disk.Write(Batch{{"k", nil}}))
	if left := contents(New(disk), "", ""); left != nil {
		t.Errorf("%.40q is left", left)
	}
	must(t, disk.Close())
	files, err := os.ReadDir(dir)
	must(t, err)
	var size int64
	for _, file := range files {
		info, err := file.Info()
		must(t, err)
		size += info.Size()
	}
	if size > written/3 {
		t.Errorf("%d MiB are on disk", size>>20)
	}
}
