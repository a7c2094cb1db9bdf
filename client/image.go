package client

import (
	"unicode/utf8"

	"github.com/sluice/sluice/internal/wire"
)

// Image is a picture in a message.
type Image struct {
	// Data is a PNG, JPEG, WebP or GIF file. In JSON it is base64.
	Data []byte `json:"data"`
	// At is how many bytes of the message's Content come before the picture. A message's images are in that order.
	At int `json:"at,omitempty"`
}

func (j *Job) checkImages() *Error {
	count := 0
	for i := range j.Messages {
		content, earliest := j.Messages[i].Content, 0
		for nth, image := range j.Messages[i].Images {
			switch {
			case len(image.Data) == 0:
				return ErrInvalidJob.Withf("messages[%d].images[%d].data must be the picture's file, in base64", i, nth)
			case image.At < earliest || image.At > len(content) || image.At < len(content) && !utf8.RuneStart(content[image.At]):
				return ErrInvalidJob.Withf("messages[%d].images[%d].at must be from %d to %d, and between two characters (found %d)",
					i, nth, earliest, len(content), image.At)
			}
			earliest = image.At
			count++
		}
	}
	switch {
	case count > wire.MaxImages:
		return ErrInvalidJob.Withf("the messages have %d images, and the limit is %d", count, wire.MaxImages)
	case count > 0 && j.Lease != nil:
		return ErrInvalidJob.Withf("the KV of a stream may be edited, and so cannot hold images")
	}
	return nil
}
