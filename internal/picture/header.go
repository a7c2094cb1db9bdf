// Package picture turns a PNG, JPEG, WebP or GIF file into what a vision encoder and a prompt need, as transformers' processors do.
//
// [ReadHeader] and [Processor.Layout] decode nothing, so a picture can be judged, and its prompt looked up in the prefix cache, before
// any memory is spent on it. [Decode] and [Layout.Render] then make the pixels. The package knows nothing of the engine.
package picture

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"

	"golang.org/x/image/webp"
)

var (
	ErrUnsupported = errors.New("the picture is not supported")
	ErrDamaged     = errors.New("the picture is damaged")
	ErrTooLarge    = errors.New("the picture is too large")
)

const (
	MaxBytes  = 32 << 20
	MaxPixels = 64 << 20
	MaxSide   = 1 << 15
	// maxScans bounds the time that a JPEG takes, since each scan visits every block. Encoders write about ten.
	maxScans = 100
)

// Format is the subtype of a file's media type.
type Format string

const (
	PNG  Format = "png"
	JPEG Format = "jpeg"
	WebP Format = "webp"
	GIF  Format = "gif"
)

// Header is what is known of a picture without decoding it.
type Header struct {
	Format        Format
	Width, Height int               // once it is upright
	DecodeBytes   int64             // the memory that Decode takes, its result included
	Hash          [sha256.Size]byte // of the file

	orientation orientation
}

func (h Header) Pixels() int { return h.Width * h.Height }

type codec struct {
	format Format
	config func(io.Reader) (image.Config, error)
	decode func(io.Reader) (image.Image, error)
	exif   func(file []byte) []byte
}

func codecFor(file []byte) (codec, error) {
	has := func(offset int, magic string) bool {
		return len(file) >= offset && bytes.HasPrefix(file[offset:], []byte(magic))
	}
	switch {
	case has(0, "\x89PNG\r\n\x1a\n"):
		return codec{PNG, png.DecodeConfig, png.Decode, exifOfPNG}, nil
	case has(0, "\xff\xd8"):
		return codec{JPEG, jpeg.DecodeConfig, jpeg.Decode, exifOfJPEG}, nil
	case has(0, "GIF8"):
		return codec{GIF, gif.DecodeConfig, gif.Decode, func([]byte) []byte { return nil }}, nil
	case has(0, "RIFF") && has(8, "WEBP") && webpChunk(file, "ANIM") != nil:
		return codec{}, fmt.Errorf("%w: it is an animated WebP; send one frame", ErrUnsupported)
	case has(0, "RIFF") && has(8, "WEBP"):
		return codec{WebP, webp.DecodeConfig, webp.Decode, func(file []byte) []byte { return webpChunk(file, "EXIF") }}, nil
	}
	return codec{}, fmt.Errorf("%w: it is not a PNG, JPEG, WebP or GIF file", ErrUnsupported)
}

// explain tells a feature that a decoder lacks from damage.
func (c codec) explain(err error) error {
	_, isJPEGFeature := errors.AsType[jpeg.UnsupportedError](err)
	_, isPNGFeature := errors.AsType[png.UnsupportedError](err)
	switch {
	case isJPEGFeature || isPNGFeature:
		return fmt.Errorf("%w: %w", ErrUnsupported, err)
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("%w: the %s file is cut short", ErrDamaged, c.format)
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

// ReadHeader judges a file by its content, whatever type it was sent as. Its errors, and Decode's, wrap one of the three above.
func ReadHeader(file []byte) (Header, error) {
	if len(file) > MaxBytes {
		return Header{}, fmt.Errorf("%w: it has %d bytes, and the most is %d", ErrTooLarge, len(file), MaxBytes)
	}
	c, err := codecFor(file)
	if err != nil {
		return Header{}, err
	}
	config, err := c.config(bytes.NewReader(file))
	if err != nil {
		return Header{}, c.explain(err)
	}
	if err := checkSize(config.Width, config.Height); err != nil {
		return Header{}, err
	}
	if c.format == JPEG && countSegments(file, jpegScan) > maxScans {
		return Header{}, fmt.Errorf("%w: it is a JPEG of more than %d scans", ErrUnsupported, maxScans)
	}
	h := Header{
		Format: c.format, Width: config.Width, Height: config.Height, DecodeBytes: decodeBytes(c.format, config, file),
		Hash: sha256.Sum256(file), orientation: readOrientation(c.exif(file)),
	}
	if h.orientation.swapsAxes {
		h.Width, h.Height = h.Height, h.Width
	}
	return h, nil
}

func checkSize(width, height int) error {
	switch {
	case min(width, height) < 1:
		return fmt.Errorf("%w: it has %d by %d pixels", ErrDamaged, width, height)
	case max(width, height) > MaxSide || width*height > MaxPixels:
		return fmt.Errorf("%w: it has %d by %d pixels, and the most is %d in all and %d on a side",
			ErrTooLarge, width, height, MaxPixels, MaxSide)
	}
	return nil
}

// decodeBytes follows what Go's decoders allocate.
func decodeBytes(format Format, config image.Config, file []byte) int64 {
	const blockSide, tableBytes, interlaceOffset = 32, 1 << 20, 28
	perPixel := 4.0
	switch format {
	case PNG:
		if m := config.ColorModel; m == color.RGBA64Model || m == color.NRGBA64Model || m == color.Gray16Model {
			perPixel = 8
		}
		if file[interlaceOffset] != 0 {
			perPixel *= 2
		}
	case JPEG:
		perPixel = jpegBytesPerPixel(file)
	case WebP:
		perPixel = 8
	case GIF:
		perPixel = 2
	}
	padded := int64(config.Width+blockSide) * int64(config.Height+blockSide)
	return int64(float64(padded)*(perPixel+channels)) + int64(len(file)) + tableBytes
}

// jpegBytesPerPixel is 1.5 for the usual photo, whose two planes of colour have a quarter of the pixels each.
func jpegBytesPerPixel(file []byte) float64 {
	const componentsOffset, componentBytes, coefficientBytes, copyBytes, mostSamples = 6, 3, 4, 4, 4
	samples, isProgressive, mayBeCopied := 0.0, false, false
	for marker, content := range jpegSegments(file) {
		switch {
		case marker == jpegAdobe: // it can say that the planes are red, green and blue
			mayBeCopied = true
		case marker >= jpegBaseline && marker <= jpegProgressive && len(content) >= componentsOffset+componentBytes:
			isProgressive = isProgressive || marker == jpegProgressive
			components := content[componentsOffset:]
			blocks := func(i int) float64 { return float64(components[i+1]>>4) * float64(components[i+1]&15) }
			for i := 0; i+componentBytes <= len(components); i += componentBytes {
				samples += blocks(i) / max(1, blocks(0))
			}
			mayBeCopied = mayBeCopied || len(components) > channels*componentBytes || components[0] == 'R'
		}
	}
	if samples == 0 { // the decoder skips some damage at which the walk ends
		samples, isProgressive, mayBeCopied = mostSamples, true, true
	}
	perPixel := samples
	if isProgressive {
		perPixel += float64(coefficientBytes * samples)
	}
	if mayBeCopied {
		perPixel += copyBytes
	}
	return perPixel
}
