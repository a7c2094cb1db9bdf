package picture

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func testFile(name string) []byte { return must(os.ReadFile(filepath.Join("testdata", name))) }

func fileNames() (names []string) {
	for _, entry := range must(os.ReadDir("testdata/files")) {
		names = append(names, entry.Name())
	}
	return names
}

func TestDecodeGivesTransformersPixels(t *testing.T) {
	for _, name := range fileNames() {
		file, want := testFile("files/"+name), must(png.Decode(bytes.NewReader(testFile("pixels/"+name+".png")))).(*image.RGBA)
		h, m := must(ReadHeader(file)), must(Decode(file))
		if image.Pt(h.Width, h.Height) != want.Rect.Max || m.Width != h.Width || "."+string(h.Format) != filepath.Ext(name) {
			t.Fatalf("%s is a %s of %d by %d, want %v", name, h.Format, h.Width, h.Height, want.Rect.Max)
		}
		worst, limit := 0, 0
		if h.Format == JPEG || strings.HasPrefix(name, "lossy") { // decoders may round differently
			limit = 3
		}
		for i, value := range m.Pix {
			difference := int(value) - int(want.Pix[i/3*4+i%3])
			worst = max(worst, difference, -difference)
		}
		if worst > limit {
			t.Errorf("%s: a value is off by %d", name, worst)
		}
	}
}

func pattern(width, height int) *RGB {
	m := newRGB(width, height)
	for i := range m.Pix {
		x, y, channel := i/3%width, i/3/width, i%3
		m.Pix[i] = uint8(x*(channel+2) + y*(7-channel) + (x/9+y/5+channel)%3*110)
	}
	return m
}

func digest(data []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(data)) }

// expandedText runs Expand with a tokenizer that has a token for each byte, and one for the placeholder.
func expandedText(p Processor, prompt string, layouts ...Layout) (string, []Span, error) {
	encode := func(text string) []int32 { return []rune(strings.ReplaceAll(text, p.Placeholder(), "\x00")) }
	tokens, spans, err := p.Expand(encode(prompt), layouts, encode)
	return strings.ReplaceAll(string(tokens), "\x00", p.Placeholder()), spans, err
}

func TestProcessorsGiveTransformersTextAndPixels(t *testing.T) {
	var p Processor
	for line := range bytes.Lines(testFile("processed.jsonl")) {
		var want struct {
			Processor    *Processor
			Size         [2]int
			Tiles        [3]int // their number, height and width
			Text, Pixels string
		}
		if err := json.Unmarshal(line, &want); err != nil {
			t.Fatal(err)
		}
		if want.Processor != nil {
			p = *want.Processor
			continue
		}
		l := must(p.Layout(want.Size[0], want.Size[1]))
		if got := [3]int{len(l.Tiles), l.Tiles[0].Height, l.Tiles[0].Width}; got != want.Tiles {
			t.Fatalf("%+v, %v: the tiles are %v, want %v", p, want.Size, got, want.Tiles)
		}
		if text, _, err := expandedText(p, p.Placeholder(), l); digest([]byte(text)) != want.Text {
			t.Errorf("%+v, %v: the text differs: %s (%v)", p, want.Size, text, err)
		}
		var pixels []byte
		rendered := must(l.Render(pattern(want.Size[0], want.Size[1])))
		for tile := range l.Tiles {
			for i, value := range rendered.Pixels(tile) {
				pixels = append(pixels, uint8(math.Round(float64(value*p.Std[i%3]+p.Mean[i%3])*255)))
			}
		}
		if digest(pixels) != want.Pixels {
			t.Errorf("%+v, %v: the pixels differ", p, want.Size)
		}
	}
}

func gemma() Processor {
	return Processor{Family: Gemma4, RowSide: 48, MaxRows: 6, Std: [3]float32{1, 1, 1}}
}

func TestExpandPlacesEachPictureOnce(t *testing.T) {
	p := gemma()
	wide, tall := must(p.Layout(300, 200)), must(p.Layout(10, 60))
	_, spans, err := expandedText(p, "a<|image|>bc<|image|>d", wide, tall)
	if want := []Span{{0, 0, 9, 6, 3}, {1, 0, 33, 6, 1}}; !slices.Equal(spans, want) {
		t.Errorf("got %v, want %v (%v)", spans, want, err)
	}
	for _, prompt := range []string{"none", "<|image|><|image|>"} {
		if _, _, err := expandedText(p, prompt, wide); err == nil {
			t.Errorf("%q takes one picture", prompt)
		}
	}
}

func TestTileHashCoversAllThatRowsDependOn(t *testing.T) {
	p, other := gemma(), gemma()
	other.Mean[2] = 0.5
	h, l := must(ReadHeader(testFile("files/turned1.png"))), must(p.Layout(37, 22))
	hashes := map[[32]byte]bool{
		l.TileHash(h, 0, "a"): true, l.TileHash(h, 1, "a"): true, l.TileHash(h, 0, "b"): true,
		l.TileHash(must(ReadHeader(testFile("files/turned2.png"))), 0, "a"): true, must(other.Layout(37, 22)).TileHash(h, 0, "a"): true,
	}
	if len(hashes) != 5 {
		t.Errorf("there are only %d different hashes", len(hashes))
	}
}

func gifOfSize(width, height uint16) []byte {
	file := testFile("files/animated.gif")
	binary.LittleEndian.PutUint16(file[6:], width)
	binary.LittleEndian.PutUint16(file[8:], height)
	return file
}

func TestBadPicturesAreRefusedFromTheirHeaders(t *testing.T) {
	jpeg := testFile("files/progressive.jpeg")
	lastScan, end := bytes.LastIndex(jpeg, []byte{0xff, jpegScan}), len(jpeg)-2
	for name, c := range map[string]struct {
		file []byte
		want error
	}{
		"empty":       {nil, ErrUnsupported},
		"text":        {[]byte("<svg/>"), ErrUnsupported},
		"animated":    {testFile("animated.webp"), ErrUnsupported},
		"many scans":  {slices.Concat(jpeg[:end], bytes.Repeat(jpeg[lastScan:end], maxScans), jpeg[end:]), ErrUnsupported},
		"only magic":  {jpeg[:2], ErrDamaged},
		"no pixels":   {gifOfSize(0, 5), ErrDamaged},
		"many pixels": {gifOfSize(8193, 8192), ErrTooLarge},
		"long side":   {gifOfSize(40, MaxSide+1), ErrTooLarge},
		"many bytes":  {append(jpeg, make([]byte, MaxBytes)...), ErrTooLarge},
	} {
		if _, err := ReadHeader(c.file); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
	p := gemma()
	p.Family = Qwen
	if _, err := p.Layout(201, 1); !errors.Is(err, ErrUnsupported) {
		t.Errorf("a thin picture: %v", err)
	}
	if _, err := (Processor{Family: Idefics3}).Layout(9, 9); err == nil {
		t.Error("a processor without settings gives a layout")
	}
}

func TestFilesThatAreCutShortAreDamaged(t *testing.T) {
	for _, name := range fileNames() {
		file := testFile("files/" + name)
		if _, err := Decode(file[:len(file)*2/5]); !errors.Is(err, ErrDamaged) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func allocatedBy(work func()) int64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int64(after.TotalAlloc - before.TotalAlloc)
}

func TestMemoryIsKnownBeforeItIsTaken(t *testing.T) {
	for _, entry := range must(os.ReadDir("testdata/large")) {
		file := testFile("large/" + entry.Name())
		h := must(ReadHeader(file))
		if got := allocatedBy(func() { must(Decode(file)) }); got > h.DecodeBytes || got < h.DecodeBytes/4 ||
			h.Format == JPEG && got < (h.DecodeBytes-1<<20)*3/4 {
			t.Errorf("%s takes %d bytes, and its header says %d", entry.Name(), got, h.DecodeBytes)
		}
	}
	p := Processor{Family: Idefics3, RowSide: 64, TileSide: 256, LongestSide: 700, Std: [3]float32{1, 1, 1}}
	m, l := pattern(300, 900), must(p.Layout(300, 900))
	want := l.RenderBytes() + l.PixelsBytes()
	if got := allocatedBy(func() { must(l.Render(m)).Pixels(0) }); got > want || got < want/2 {
		t.Errorf("rendering takes %d bytes, and the layout says %d", got, want)
	}
}

func FuzzDecode(f *testing.F) {
	for _, name := range fileNames() {
		f.Add(testFile("files/" + name))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		h, err := ReadHeader(file)
		if err != nil || h.Pixels() > 1<<16 {
			return
		}
		m, err := Decode(file)
		if err == nil && (m.Width != h.Width || m.Height != h.Height) {
			t.Errorf("the header says %d by %d, and the picture is %d by %d", h.Width, h.Height, m.Width, m.Height)
		}
	})
}

func FuzzOrientation(f *testing.F) {
	f.Add(exifOfJPEG(testFile("files/turned.jpeg")))
	f.Add(exifOfPNG(testFile("files/turned7.png")))
	f.Fuzz(func(t *testing.T, exif []byte) {
		o, isTaken := readOrientation(exif), map[int]bool{}
		for i := range 6 {
			isTaken[min(6, o.place(i%3, i/3, 3, 2))] = true
		}
		if len(isTaken) != 6 || isTaken[6] {
			t.Errorf("%+v loses pixels", o)
		}
	})
}

func BenchmarkSmolVLM(b *testing.B) {
	p := Processor{Family: Idefics3, RowSide: 64, TileSide: 512, LongestSide: 2048, Std: [3]float32{1, 1, 1}}
	m, l := pattern(1920, 1080), must(p.Layout(1920, 1080))
	for b.Loop() {
		rendered := must(l.Render(m))
		for tile := range l.Tiles {
			rendered.Pixels(tile)
		}
	}
}
