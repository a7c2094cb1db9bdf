package cores

import "encoding/binary"

// countHighestClass counts the fastest cores in Windows' SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX records, one for each core.
func countHighestClass(records []byte) (count int) {
	const sizeAt, classAt = 4, 9 // of Size, and of Processor.EfficiencyClass, which is higher for a faster core
	highest := byte(0)
	for len(records) > classAt {
		size, class := int(binary.LittleEndian.Uint32(records[sizeAt:])), records[classAt]
		if size <= classAt || size > len(records) {
			break
		}
		if class > highest {
			highest, count = class, 0
		}
		if class == highest {
			count++
		}
		records = records[size:]
	}
	return count
}
