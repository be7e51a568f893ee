#include "fs/stacks/parser/instruction.h"

#include <string.h>
#include <sys/param.h>

#define LENGTH_MAX 15
#define SP 4
#define FP 5
#define NO_REGISTER 16
#define ESCAPED 0x100U /* added to an opcode that follows 0F */
#define VECTOR 0x200   /* stands for any of the longer ones, which leave the stack alone */

/*
 * What follows each opcode. m: a ModRM operand. b, w, z, v: an immediate of 1, 2, 2 or 4, and 2 to
 * 8 bytes. B, Z: both. t: as those for `test`, else m. a: an address. p: it is a prefix. x:
 * invalid.
 */
static const char forms[] = "mmmmbzxxmmmmbzx."
                            "mmmmbzxxmmmmbzxx"
                            "mmmmbzpxmmmmbzpx"
                            "mmmmbzpxmmmmbzpx"
                            "pppppppppppppppp"
                            "................"
                            "xx.mppppzZbB...."
                            "bbbbbbbbbbbbbbbb"
                            "BZxBmmmmmmmmmmmm"
                            "..........x....."
                            "aaaa....bz......"
                            "bbbbbbbbvvvvvvvv"
                            "BBw...BZx.xx.bxx"
                            "mmmmxxx.mmmmmmmm"
                            "bbbbbbbbzzxb...."
                            "p.pp..tt......mm"
                            /* after 0F */
                            "mmmmx.....x.xm.B"
                            "mmmmmmmmmmmmmmmm"
                            "mmmmxxxxmmmmmmmm"
                            "......x.mxBxxxxx"
                            "mmmmmmmmmmmmmmmm"
                            "mmmmmmmmmmmmmmmm"
                            "mmmmmmmmmmmmmmmm"
                            "BBBBmmm.mmxxmmmm"
                            "zzzzzzzzzzzzzzzz"
                            "mmmmmmmmmmmmmmmm"
                            "xx.mBmmmxx.mBmmm"
                            "mmmmmmmmmmBmmmmm"
                            "mmBmBBBm........"
                            "mmmmmmmmmmmmmmmm"
                            "mmmmmmmmmmmmmmmm"
                            "mmmmmmmmmmmmmmmm";
_Static_assert(sizeof(forms) == 2 * ESCAPED + 1, "one for each opcode");

struct fields {
    uint8_t bytes[3 * LENGTH_MAX]; /* with zeroes after the code, so that no read need be checked */
    unsigned length, opcode, rex;
    bool is_short, is_relative;
    unsigned extension;    /* ModRM's middle field, */
    unsigned reg, operand; /* which may name a register, as may its operand, */
    unsigned base;         /* or else that is this register plus `displacement` */
    int64_t displacement, immediate;
};

static int64_t take_number(struct fields *fields, unsigned size)
{
    uint64_t value = 0;
    for (unsigned i = 0; i < size; i++)
        value |= (uint64_t)fields->bytes[fields->length++] << 8 * i;
    uint64_t sign = size ? 1ULL << (8 * size - 1) : 0;
    return (int64_t)((value ^ sign) - sign);
}

/* Gives its form. */
static char take_opcode(struct fields *fields)
{
    unsigned byte;
    while (forms[byte = fields->bytes[fields->length++]] == 'p') {
        fields->is_short |= byte == 0x66;
        fields->rex = byte >> 4 == 4 ? byte : 0;
    }
    const uint8_t *next = fields->bytes + fields->length;
    if (byte == 0xc4 || byte == 0xc5 || byte == 0x62) {
        unsigned map = byte == 0xc5 ? 1 : next[0] & 7;
        fields->length += byte == 0xc5 ? 2 : byte == 0xc4 ? 3 : 4;
        fields->opcode = VECTOR;
        unsigned opcode = fields->bytes[fields->length - 1];
        if (map == 1 && opcode == 0x77)
            return '.';
        return map == 3 || (map == 1 && forms[ESCAPED + opcode] == 'B') ? 'B' : 'm';
    }
    fields->opcode = byte == 0x0f ? ESCAPED + fields->bytes[fields->length++] : byte;
    char form = forms[fields->opcode];
    if (byte == 0x0f && (*next == 0x38 || *next == 0x3a)) {
        fields->length++;
        fields->opcode = VECTOR;
    }
    return form;
}

static void take_operand(struct fields *fields)
{
    unsigned byte = fields->bytes[fields->length++], mode = byte >> 6, low = byte & 7;
    unsigned high = (fields->rex & 1) << 3;
    fields->extension = byte >> 3 & 7;
    fields->reg = fields->extension | (fields->rex & 4) << 1;
    if (mode == 3) {
        fields->operand = low | high;
        return;
    }
    fields->is_relative = mode == 0 && low == FP;
    bool has_index = false;
    if (low == SP) {
        byte = fields->bytes[fields->length++];
        has_index = (byte >> 3 & 7) != SP || fields->rex & 2;
        low = byte & 7;
    }
    bool has_base = mode != 0 || low != FP;
    fields->base = has_base && !has_index ? low | high : NO_REGISTER;
    fields->displacement = take_number(fields, mode == 2 || !has_base ? 4 : mode);
}

static unsigned immediate_size(const struct fields *fields, char form)
{
    bool is_wide = fields->rex & 8;
    if (form == 't')
        form = (char)(fields->extension > 1 ? '.' : fields->opcode & 1 ? 'z' : 'b');
    if (form == 'a' || (form == 'v' && is_wide))
        return 8;
    if (strchr("zZv", form))
        return fields->is_short && !is_wide ? 2 : 4;
    return form == 'w' ? 2 : form == 'b' || form == 'B';
}

static bool is_between(unsigned opcode, unsigned first, unsigned last)
{
    return first <= opcode && opcode <= last;
}

/* By arithmetic, a move or an exchange. */
static bool writes_sp(const struct fields *fields)
{
    unsigned opcode = fields->opcode;
    bool computes = opcode < 0x38 && (opcode & 5) == 1;
    bool to_reg = (computes && opcode & 2) || opcode == 0x8b || opcode == 0x8d || opcode == 0x87 ||
                  is_between(opcode, ESCAPED + 0x40, ESCAPED + 0x4f);
    bool to_operand = (computes && !(opcode & 2)) || opcode == 0x89 || opcode == 0x87 ||
                      ((opcode == 0x81 || opcode == 0x83) && fields->extension != 7);
    return (to_reg && fields->reg == SP) || (to_operand && fields->operand == SP);
}

static struct instruction growing(int64_t bytes)
{
    return (struct instruction){.effect = EFFECT_GROW, .growth = bytes};
}

static struct instruction stack_effect(const struct fields *fields)
{
    unsigned opcode = fields->opcode;
    bool is_extended = fields->rex & 1;
    if ((opcode == 0x55 || opcode == 0x5d) && !is_extended)
        return (struct instruction){.effect = opcode == 0x55 ? EFFECT_PUSH_FP : EFFECT_POP_FP};
    if (opcode == 0x5c && !is_extended)
        return (struct instruction){.effect = EFFECT_SET_SP};
    if (is_between(opcode, 0x50, 0x57) || opcode == 0x68 || opcode == 0x6a || opcode == 0x9c ||
        (opcode == 0xff && fields->extension == 6))
        return growing(8);
    if (is_between(opcode, 0x58, 0x5f) || opcode == 0x8f || opcode == 0x9d)
        return growing(-8);
    if ((opcode == 0x89 && fields->reg == SP && fields->operand == FP) ||
        (opcode == 0x8b && fields->reg == FP && fields->operand == SP))
        return (struct instruction){.effect = EFFECT_SET_FP};
    if (!writes_sp(fields))
        return (struct instruction){.effect = opcode == 0xc9 ? EFFECT_LEAVE : EFFECT_NONE};
    if (opcode == 0x8d && fields->base == SP)
        return growing(-fields->displacement);
    if ((opcode == 0x81 || opcode == 0x83) && (fields->extension == 0 || fields->extension == 5))
        return growing(fields->extension ? fields->immediate : -fields->immediate);
    return (struct instruction){.effect = EFFECT_SET_SP};
}

static struct instruction effect_of(const struct fields *fields, uint64_t next)
{
    unsigned opcode = fields->opcode;
    uint64_t target = next + (uint64_t)fields->immediate;
    if (is_between(opcode, 0x70, 0x7f) || is_between(opcode, 0xe0, 0xe3) ||
        is_between(opcode, ESCAPED + 0x80, ESCAPED + 0x8f))
        return (struct instruction){.effect = EFFECT_BRANCH, .target = target};
    if (opcode == 0xe8 || opcode == 0xe9 || opcode == 0xeb)
        return (struct instruction){.effect = opcode == 0xe8 ? EFFECT_CALL : EFFECT_JUMP,
                                    .target = target};
    if (opcode == 0xff && (fields->extension == 2 || fields->extension == 4))
        return (struct instruction){.effect = fields->extension == 2 ? EFFECT_CALL : EFFECT_JUMP};
    if (opcode == 0xc2 || opcode == 0xc3)
        return (struct instruction){.effect = EFFECT_RETURN};
    if (opcode == 0xcc || opcode == 0xf4 || opcode == ESCAPED + 0x0b)
        return (struct instruction){.effect = EFFECT_STOP};
    if ((opcode == 0x90 && !fields->rex) || opcode == ESCAPED + 0x1f)
        return (struct instruction){.effect = EFFECT_PADDING};
    if (opcode == 0x8d && fields->is_relative && fields->reg != SP)
        return (struct instruction){.effect = EFFECT_ADDRESS,
                                    .target = next + (uint64_t)fields->displacement};
    return stack_effect(fields);
}

struct instruction instruction_decode(const uint8_t *code, size_t size, uint64_t address)
{
    struct fields fields = {.reg = NO_REGISTER, .operand = NO_REGISTER, .base = NO_REGISTER};
    size = MIN(size, LENGTH_MAX);
    memcpy(fields.bytes, code, size);
    char form = take_opcode(&fields);
    if (strchr("mBZt", form))
        take_operand(&fields);
    fields.immediate = take_number(&fields, immediate_size(&fields, form));
    if (form == 'x' || fields.length > size)
        return (struct instruction){.length = 1, .effect = EFFECT_INVALID};
    struct instruction instruction = effect_of(&fields, address + fields.length);
    instruction.length = fields.length;
    return instruction;
}
