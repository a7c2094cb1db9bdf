package picture

import (
	"bytes"
	"encoding/binary"
	"iter"
)

// Go's decoders skip metadata, so this file walks the containers. A walk ends quietly at damage, which the decoder then names.

const (
	jpegBaseline, jpegProgressive, jpegScan, jpegEnd = 0xc0, 0xc2, 0xda, 0xd9
	jpegExif, jpegAdobe                              = 0xe1, 0xee

	exifPrefix = "Exif\x00\x00"
)

// jpegSegments yields each marker with its content.
func jpegSegments(file []byte) iter.Seq2[byte, []byte] {
	return func(yield func(byte, []byte) bool) {
		for rest := file[2:]; len(rest) >= 4; {
			marker, size := rest[1], int(binary.BigEndian.Uint16(rest[2:]))
			switch {
			case rest[0] != 0xff || marker == 0xff || marker == 0 || marker&0xf8 == 0xd0: // a scan's data, padding or a restart
				rest = rest[1:]
			case marker == jpegEnd || size < 2 || 2+size > len(rest) || !yield(marker, rest[4:2+size]):
				return
			default:
				rest = rest[2+size:]
			}
		}
	}
}

func exifOfJPEG(file []byte) []byte {
	for marker, content := range jpegSegments(file) {
		if marker == jpegScan {
			break
		}
		if marker == jpegExif && bytes.HasPrefix(content, []byte(exifPrefix)) {
			return content
		}
	}
	return nil
}

func countSegments(file []byte, wanted byte) (count int) {
	for marker := range jpegSegments(file) {
		if marker == wanted {
			count++
		}
	}
	return count
}

func exifOfPNG(file []byte) []byte {
	const signatureBytes, frameBytes = 8, 12 // a chunk's size, name and checksum
	for rest := file[signatureBytes:]; len(rest) >= frameBytes; {
		size := int(binary.BigEndian.Uint32(rest))
		if size > len(rest)-frameBytes {
			break
		}
		if string(rest[4:8]) == "eXIf" {
			return rest[8:][:size]
		}
		rest = rest[frameBytes+size:]
	}
	return nil
}

// webpChunk returns nil if the file has no chunk of that name.
func webpChunk(file []byte, name string) []byte {
	const signatureBytes, frameBytes = 12, 8
	for rest := file[signatureBytes:]; len(rest) >= frameBytes; {
		size := int(binary.LittleEndian.Uint32(rest[4:]))
		if size > len(rest)-frameBytes {
			break
		}
		if string(rest[:4]) == name {
			return rest[frameBytes:][:size]
		}
		rest = rest[min(len(rest), frameBytes+size+size%2):]
	}
	return nil
}
