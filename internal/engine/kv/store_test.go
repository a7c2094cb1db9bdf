package kv

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"
)

const testPageBytes = 1000

func openStore(t testing.TB, dir string, pages int) *Store {
	t.Helper()
	s, err := OpenStore(t.Context(), dir, "model", testPageBytes, int64(pages*(testPageBytes+fileOverhead)))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func page(n int32) (Key, []byte) {
	return Root().Next([]int32{n}), bytes.Repeat([]byte{byte(n)}, testPageBytes)
}

func save(t testing.TB, s *Store, n int32, usedAt int64) {
	key, data := page(n)
	if err := s.Save(t.Context(), key, time.Unix(1e9+usedAt, 0), bytes.NewReader(data)); err != nil {
		t.Error(err)
	}
}

func TestTwoStoresInOneFolderKeepItsBoundAndItsPrivacy(t *testing.T) {
	const limit = 10
	dir := filepath.Join(t.TempDir(), "pages")
	var group sync.WaitGroup
	for first := range int32(2) {
		s := openStore(t, dir, limit)
		group.Go(func() {
			for n := first; n < 40; n += 2 {
				save(t, s, n, int64(n))
				save(t, s, 0, 100) // used again and again
			}
		})
	}
	group.Wait()
	files, _ := filepath.Glob(filepath.Join(dir, "*"+pageSuffix))
	if len(files) > limit || len(files) < limit-2 {
		t.Errorf("%d pages are kept, of %d", len(files), limit)
	}
	for _, path := range append(files, dir) {
		if info, err := os.Stat(path); err != nil || runtime.GOOS != "windows" && info.Mode()&0o077 != 0 {
			t.Errorf("%s is not private (%v)", path, err)
		}
	}
	for _, n := range []int32{0, 39} {
		var got bytes.Buffer
		key, want := page(n)
		if err := openStore(t, dir, limit).Load(key, &got); err != nil || !bytes.Equal(got.Bytes(), want) {
			t.Errorf("page %d is lost or wrong (%v)", n, err)
		}
	}
}

func FuzzLoad(f *testing.F) {
	s := openStore(f, f.TempDir(), 4)
	save(f, s, 1, 0)
	key, want := page(1)
	path, _ := s.file(key)
	good, err := os.ReadFile(path)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(good)
	f.Add(good[:len(good)-1])
	f.Add(bytes.Replace(good, want[:2], []byte{1, 2}, 1))
	f.Fuzz(func(t *testing.T, file []byte) {
		if err := os.WriteFile(path, file, 0o600); err != nil {
			t.Fatal(err)
		}
		var got bytes.Buffer
		err := s.Load(key, &got)
		isGood := bytes.HasPrefix(file, good)
		if isGood != (err == nil) || isGood != s.Has(key) || isGood && !bytes.Equal(got.Bytes(), want) {
			t.Errorf("a file that is good (%v) gives %v", isGood, err)
		}
	})
}
