account=$(aws sts get-caller-identity --query Account --output text)
issuer=token.actions.githubusercontent.com
# Any branch can use skystack-test, so it gets no bucket, and can neither make, change nor pass a role.
test_policy=$(jq '.Statement |= map(select(.Sid | IN(
  "Look", "Clusters", "Images", "Quotas", "FirstSpotInstance", "OwnVpc"
)))' "$docs/aws-policy.json")
# An account needs this once. It fails if it is there already.
aws iam create-open-id-connect-provider --url "https://$issuer" --client-id-list sts.amazonaws.com || true
for environment in skystack skystack-test; do
  role=$environment-$repository_id
  aws iam create-role --role-name "$role" --assume-role-policy-document "$(cat <<POLICY
{
  "Version": "2012-10-17",
  "Statement": [{
    "Effect": "Allow",
    "Principal": {"Federated": "arn:aws:iam::$account:oidc-provider/$issuer"},
    "Action": "sts:AssumeRoleWithWebIdentity",
    "Condition": {"StringEquals": {
      "$issuer:aud": "sts.amazonaws.com",
      "$issuer:sub": ["repo:$repository:environment:$environment", "repo:$immutable:environment:$environment"]
    }}
  }]
}
POLICY
)"
  if [ "$environment" = skystack ]; then policy=file://$docs/aws-policy.json; else policy=$test_policy; fi
  aws iam put-role-policy --role-name "$role" --policy-name skystack --policy-document "$policy"
  echo "For the environment $environment, SKYSTACK_AWS_ROLE is arn:aws:iam::$account:role/$role"
done
