package picture

import (
	"bytes"
	"encoding/binary"
)

// orientation says how stored pixels are turned upright: first the mirrors, then the swap.
type orientation struct{ mirrorsX, mirrorsY, swapsAxes bool }

// readOrientation reads the tag in the first directory of EXIF data. As in Pillow, damaged data leaves the picture as it is.
func readOrientation(exif []byte) orientation {
	const headerBytes, entryBytes, tag, short, long = 8, 12, 0x0112, 3, 4
	exif = bytes.TrimPrefix(exif, []byte(exifPrefix))
	var order binary.ByteOrder
	switch {
	case len(exif) < headerBytes:
		return orientation{}
	case string(exif[:4]) == "II*\x00":
		order = binary.LittleEndian
	case string(exif[:4]) == "MM\x00*":
		order = binary.BigEndian
	default:
		return orientation{}
	}
	start := int(order.Uint32(exif[4:]))
	if start > len(exif)-2 {
		return orientation{}
	}
	entries := exif[start+2:]
	for i := range min(int(order.Uint16(exif[start:])), len(entries)/entryBytes) {
		entry := entries[i*entryBytes:]
		switch kind := order.Uint16(entry[2:]); {
		case order.Uint16(entry) != tag:
		case kind == short:
			return orientationOf(uint32(order.Uint16(entry[8:])))
		case kind == long:
			return orientationOf(order.Uint32(entry[8:]))
		}
	}
	return orientation{}
}

func orientationOf(value uint32) orientation {
	return orientation{
		mirrorsX:  value == 2 || value == 3 || value == 7 || value == 8,
		mirrorsY:  value == 3 || value == 4 || value == 6 || value == 7,
		swapsAxes: value >= 5 && value <= 8,
	}
}

// place returns where the stored pixel (x, y) lies in the upright image, in pixels from its start.
func (o orientation) place(x, y, storedWidth, storedHeight int) int {
	if o.mirrorsX {
		x = storedWidth - 1 - x
	}
	if o.mirrorsY {
		y = storedHeight - 1 - y
	}
	if o.swapsAxes {
		return x*storedHeight + y
	}
	return y*storedWidth + x
}
