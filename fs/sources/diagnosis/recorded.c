#include "fs/sources/diagnosis/recorded.h"

#include <string.h>

#include "fs/sources/diagnosis/chain.h"
#include "profilefs/model/audience.h"

void recorded_choose(const struct view *view, const struct subject *subject,
                     struct profile *profile)
{
    struct origin origin = origin_of(subject, profile);
    enum audience audience = view_audience(view, &origin);
    bool told_whom = audience == AUDIENCE_ROOT;
    enum audience as_whom = audience == AUDIENCE_OWNER ? AUDIENCE_HOST : audience;
    finding_rows *findings = &profile->findings;
    size_t kept = 0;
    for (size_t i = 0; i < findings->count; i++) {
        struct finding_row finding = findings->items[i];
        told_whom |= strcmp(finding.rule, PEER_RULE) == 0 &&
                     is_for_audience(finding.chain_audiences, as_whom);
        if (!is_for_audience(finding.audiences, audience))
            continue;
        size_t place = kept++;
        for (; place > 0 && findings->items[place - 1].severity < finding.severity; place--)
            findings->items[place] = findings->items[place - 1];
        findings->items[place] = finding;
    }
    findings->count = kept;
    profile->measured[TABLE_FINDINGS] &= audience != AUDIENCE_NONE;
    if (audience != AUDIENCE_ROOT)
        profile_set_text(profile, TEXT_ROOT_MESSAGE, NULL);
    if (!told_whom)
        chain_forget(profile);
}
