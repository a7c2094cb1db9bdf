package memory

import (
	"bytes"
	"os"
	"testing"
)

func TestDiscardZeroesOnlyWholePages(t *testing.T) {
	page := os.Getpagesize()
	b, err := Map(4 * page)
	if err != nil {
		t.Fatal(err)
	}
	want := bytes.Repeat([]byte{7}, 4*page)
	copy(b, want)
	Discard(b[1 : 3*page+1])
	Discard(b[3*page : 4*page-1])
	clear(want[page : 3*page])
	if !bytes.Equal(b, want) {
		t.Error("Discard did not zero exactly the two pages that lay wholly inside the range")
	}
	if err := Unmap(b); err != nil {
		t.Error(err)
	}
}

func TestThisMachine(t *testing.T) {
	if left, source, err := Available(); err != nil || left <= 0 {
		t.Errorf("Available() = %d, %q, %v", left, source, err)
	}
	if peak, ok := PeakResident(); !ok || peak < 1<<20 {
		t.Errorf("PeakResident() = %d, %v", peak, ok)
	}
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"6G": 6 << 30, "6GiB": 6 << 30, " 6 gi ": 6 << 30, "1.5g": 3 << 29, "768M": 768 << 20,
		"2GB": 2e9, "4096": 4096, "10 B": 10,
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "G", "-1G", "1,5G", "6X", "1e9", "NaN", "1.2.3M", "99999999T", "40%"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("ParseSize(%q) = %d, want an error", text, got)
		}
	}
}

func FuzzParseSize(f *testing.F) {
	f.Add("1.5 GiB")
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := ParseSize(text); err == nil && (size < 0 || size > maxSizeBytes) {
			t.Errorf("ParseSize(%q) = %d", text, size)
		}
	})
}

func TestOnlySpareMemoryRaisesTheAllowance(t *testing.T) {
	for _, c := range []struct{ budgetMiB, modelMiB, wantMiB int64 }{
		{768, 1400, 32}, {6144, 20_000, 256}, {48_000, 60_000, 512}, {6144, 1024, 512}, {48_000, 1024, 1024},
	} {
		if got := AllowanceBeside(c.budgetMiB<<20, c.modelMiB<<20); got != c.wantMiB<<20 {
			t.Errorf("%+v: got %d MiB", c, got>>20)
		}
	}
}

func TestResidentFallsWhenMemoryIsGivenBack(t *testing.T) {
	const bytes = 64 << 20
	b, err := Map(bytes)
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < bytes; i += 4096 {
		b[i] = 1
	}
	held := Resident()
	if err := Unmap(b); err != nil || held-Resident() < bytes/2 {
		t.Errorf("the process held %d bytes, and now %d (%v)", held, Resident(), err)
	}
}
